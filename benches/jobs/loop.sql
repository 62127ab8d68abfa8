COPY (
    SELECT region, sum(len([word FOR word IN split(note, ' ') IF length(word) > 4])) AS long_sum
    FROM 'orders.csv' GROUP BY region
) TO 'peer.jsonl';
