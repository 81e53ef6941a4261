format: remit.rulebook/1
rules:
  clerk: {}
  order:
    when: arg(count) > 0
    needs: stock.order
