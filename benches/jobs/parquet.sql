COPY (
    SELECT customer, sum(quantity) AS quantity_sum, count(*) AS quantity_count
    FROM 'orders.parquet' WHERE status = 'paid' GROUP BY customer
) TO 'peer.jsonl';
