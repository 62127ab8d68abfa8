COPY (
    SELECT country, segment, sum(quantity) AS quantity_sum
    FROM 'orders.csv' JOIN 'customers.csv' USING (customer) GROUP BY country, segment
) TO 'peer.jsonl';
