# To follow these steps, add "workflow: workflow.yaml" to agent.yaml.
format: remit.workflow/1
steps:
  - name: count
    action: stock
    arguments: {item: result(task)}
    outputs: {left: integer}
  - name: restock
    when: result(count.left) < 5
    actions: [order]
    instructions: Order enough for a week.
answer: {left: result(count.left)}
