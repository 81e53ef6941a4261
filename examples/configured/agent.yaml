format: remit.agent/1
name: buyer
model: shop:MODEL
instructions: Keep the shelves stocked. Ask the clerk before you order.
tools: [stock, order, clerk]  # configured_host.py registers these.
rules: rules.yaml
limits: {steps: 12, idle_steps: 2}
