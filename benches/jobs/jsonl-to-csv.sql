COPY (
    FROM 'orders.jsonl'
) TO 'peer.csv';
