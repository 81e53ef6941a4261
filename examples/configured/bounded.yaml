# Run by document_limits.py, which registers the tools.
format: remit.agent/1
name: bounded
tools: [count, order]
rules:
  rules:
    order: {needs: stock.order}
limits:
  model_calls: 4        # The budget.
  on_approval: refuse   # The stop policy: nobody is there to ask,
  idle_steps: 2         # and two steps without progress end the run.
