COPY (
    FROM read_csv('orders.csv', types = {'price': 'DECIMAL(8, 2)', 'placed': 'VARCHAR'})
    ORDER BY customer, id DESC
) TO 'peer.csv';
