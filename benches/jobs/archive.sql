COPY (
    FROM read_csv('orders.csv', types = {'price': 'DECIMAL(8, 2)', 'placed': 'VARCHAR'})
) TO 'peer.jsonl' (FORMAT json, PARTITION_BY (region), WRITE_PARTITION_COLUMNS);
