COPY (
    SELECT upper(region) || '-' || if(price * quantity >= 2000, 'large', 'small') AS label,
        sum(price * quantity) AS total_sum
    FROM read_csv('orders.csv', types = {'price': 'DECIMAL(8, 2)', 'placed': 'VARCHAR'})
    WHERE status != 'refunded' GROUP BY label
) TO 'peer.jsonl';
