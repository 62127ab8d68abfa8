COPY (
    SELECT path, status, sum(size::BIGINT) AS size_sum, count(*) AS size_count
    FROM (
        SELECT unnest(regexp_extract(line, '^(?P<host>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" (?P<status>\d+) (?P<size>\d+)',
            ['host', 'time', 'method', 'path', 'status', 'size']))
        FROM read_csv('access.log', columns = {'line': 'VARCHAR'}, delim = '\t', quote = '', auto_detect = false)
    ) GROUP BY path, status
) TO 'peer.jsonl';
