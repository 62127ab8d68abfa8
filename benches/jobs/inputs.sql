-- Makes the inputs in the current folder. The variable `scale` multiplies their sizes.
CREATE MACRO draw(i, salt, n) AS (hash(i * 31 + salt) % n)::BIGINT;
CREATE MACRO pick(i, salt, words) AS words[1 + draw(i, salt, len(words))];
CREATE MACRO code(n) AS chr(65 + (n % 26)::INT) || chr(65 + (n // 26)::INT) || chr(65 + (n % 7)::INT);
CREATE MACRO count_to(n) AS TABLE SELECT range AS i FROM range((n * getvariable('scale'))::BIGINT);

CREATE VIEW routes AS
SELECT i, code(draw(i, 1, 300)) AS origin, code(draw(i, 2, 300)) AS destination,
    1 + draw(i, 3, 1 + draw(i, 4, 5000)) AS count
FROM count_to(5000000);
COPY (SELECT * EXCLUDE (i) FROM routes) TO 'routes.csv';
COPY (SELECT * EXCLUDE (i) FROM routes LIMIT 10) TO 'ten.csv';
COPY (SELECT * EXCLUDE (i), i // 500 AS part FROM routes WHERE i < 1000000 * getvariable('scale'))
TO 'parts' (FORMAT csv, PARTITION_BY part);

CREATE TABLE orders AS
SELECT i + 1 AS id,
    strftime(TIMESTAMP '2024-03-01' + to_milliseconds(i * 250), '%Y-%m-%dT%H:%M:%SZ') AS placed,
    'C' || (100000 + draw(i, 1, 200000)) AS customer,
    pick(i, 2, ['Berg', 'Okafor', 'Tanaka', 'Núñez', 'Smith']) || ', '
        || pick(i, 3, ['Ada', 'Chidi', 'Mei', 'Zoë', 'Tom']) AS name,
    pick(i, 4, ['north', 'south', 'east', 'west', 'centre']) AS region,
    1 + draw(i, 5, 20) AS quantity,
    (draw(i, 6, 50000) / 100)::DECIMAL(8, 2) AS price,
    pick(i, 7, ['paid', 'paid', 'paid', 'open', 'refunded']) AS status,
    pick(i, 8, ['none', 'gift wrap', 'leave at the "side" door', 'call first, then ring twice']) AS note
FROM count_to(2000000);
COPY orders TO 'orders.csv';
COPY orders TO 'orders.csv.gz';
COPY (FROM orders WHERE id <= 1000000 * getvariable('scale')) TO 'orders.jsonl';
COPY orders TO 'orders.parquet';
COPY (FROM orders WHERE id <= 1000000 * getvariable('scale')) TO 'orders.json' (ARRAY true);
COPY (
    SELECT 'C' || (100000 + range) AS customer, pick(range, 1, ['retail', 'trade', 'staff']) AS segment,
        code(draw(range, 2, 40)) AS country
    FROM range(200000)
) TO 'customers.csv';

COPY (
    SELECT i AS id, pick(i, 1, ['view', 'view', 'click', 'buy']) AS kind,
        {'name': 'user' || draw(i, 2, 90000), 'age': 16 + draw(i, 3, 60),
            'place': {'city': code(draw(i, 4, 300)), 'zip': 10000 + draw(i, 5, 80000)}} AS "user",
        [pick(i, 6, ['new', 'sale', 'app']), pick(i, 7, ['eu', 'us'])] AS tags,
        draw(i, 8, 100000) / 100 AS amount
    FROM count_to(1000000)
) TO 'events.jsonl';

COPY (
    SELECT format('10.{}.{}.{} - - [{} +0000] "{} /{}/{} HTTP/1.1" {} {} "-" "{}"',
        draw(i, 1, 4), draw(i, 2, 256), draw(i, 3, 256),
        strftime(TIMESTAMP '2024-03-01' + to_seconds(i // 5), '%d/%b/%Y:%H:%M:%S'),
        pick(i, 4, ['GET', 'GET', 'GET', 'POST']), pick(i, 5, ['api/items', 'static/img', 'blog']),
        draw(i, 6, 400), pick(i, 7, [200, 200, 200, 200, 304, 404, 500]), draw(i, 8, 60000),
        pick(i, 9, ['curl/8.5.0', 'Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0']))
    FROM count_to(500000)
) TO 'access.log' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '\t');
