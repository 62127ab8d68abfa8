COPY (
    SELECT origin, sum(count) AS count_sum, count(*) AS count_count
    FROM read_csv('parts/*/*.csv', hive_partitioning = false) WHERE count >= 1000 GROUP BY origin
) TO 'peer.jsonl';
