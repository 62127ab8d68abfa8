SELECT category AS its_category, avg(price) AS price FROM (
    SELECT category, max(price) AS price FROM bids JOIN auctions ON auction = id
    WHERE bids.time BETWEEN auctions.time AND expires GROUP BY id, category
) GROUP BY category
