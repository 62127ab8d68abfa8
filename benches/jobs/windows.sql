COPY (
    SELECT time_bucket(INTERVAL 10 MINUTE, placed) AS start, start + INTERVAL 10 MINUTE AS "end", region,
        sum(quantity) AS quantity_sum
    FROM read_csv('orders.csv', types = {'placed': 'TIMESTAMP'}) GROUP BY ALL
) TO 'peer.jsonl';
