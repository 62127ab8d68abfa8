COPY (
    SELECT origin, sum(count) AS count_sum, count(*) AS count_count
    FROM read_csv('/dev/stdin') WHERE count >= 1000 GROUP BY origin
) TO 'peer.jsonl';
