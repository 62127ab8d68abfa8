SELECT DISTINCT people.id, name, strftime(make_timestamp((people.time - people.time % 10000) * 1000), '%Y-%m-%dT%H:%M:%SZ') AS start
FROM people JOIN auctions ON seller = people.id AND people.time // 10000 = auctions.time // 10000
