COPY (
    FROM 'events.jsonl' WHERE kind = 'buy' OR "user".age < 25
) TO 'peer.jsonl';
