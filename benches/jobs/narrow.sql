COPY (
    SELECT origin, sum(count) AS count_sum, count(*) AS count_count
    FROM 'routes.csv' WHERE count >= 1000 GROUP BY origin
) TO 'peer.jsonl';
