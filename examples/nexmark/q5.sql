SELECT strftime(make_timestamp(start * 1000), '%Y-%m-%dT%H:%M:%SZ') AS start, auction, bids FROM (
    SELECT time - time % 2000 - back AS start, auction, count(*) AS bids
    FROM bids, range(0, 10000, 2000) AS steps(back) GROUP BY ALL
) AS counts QUALIFY bids = max(bids) OVER (PARTITION BY counts.start)
