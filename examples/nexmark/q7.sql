SELECT strftime(make_timestamp((time - time % 10000) * 1000), '%Y-%m-%dT%H:%M:%SZ') AS start, auction, bidder, price
FROM bids QUALIFY price = max(price) OVER (PARTITION BY time // 10000)
