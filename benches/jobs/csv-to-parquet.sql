COPY (
    FROM read_csv('orders.csv', types = {'price': 'DECIMAL(8, 2)', 'placed': 'VARCHAR'})
) TO 'peer.parquet';
