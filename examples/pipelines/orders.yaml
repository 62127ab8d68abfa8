# What each customer has spent, as CSV. In this directory: teejoin run orders.yaml
version: 1
stages:
  read:
    type: read_csv
    path: ${INPUT:-samples/orders.csv}
    types: { quantity: int, cents: int }
  price:
    type: map
    inputs: [read]
    script: r.total = r.quantity * r.cents;
  by_customer:
    type: aggregate
    inputs: [price]
    by: [customer]
    fields:
      orders: count()
      cents: sum(total)
  write:
    type: write_csv
    inputs: [by_customer]
    path: "-"

tests:
  - name: a customer's orders are added up
    given:
      read:
        - { customer: Ada, quantity: 2, cents: 100 }
        - { customer: Grace, quantity: 1, cents: 50 }
        - { customer: Ada, quantity: 1, cents: 5 }
    unordered: true
    expect:
      write:
        - { customer: Ada, orders: 2, cents: 205 }
        - { customer: Grace, orders: 1, cents: 50 }
  - name: a quantity that is no number ends the run
    given:
      read: |
        customer,quantity,cents
        Ada,several,100
    error: several
