COPY (FROM 'orders.parquet') TO 'peer.jsonl';
