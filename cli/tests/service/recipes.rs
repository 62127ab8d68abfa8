//! Two recipes of the manual, from end to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fastrand::Rng;

use crate::kit::*;
use crate::postgres::Installation;
use crate::support::*;

fn recipe(title: &str) -> Place {
    let section = include_str!("../../../docs/recipes.md").split_once(title).unwrap().1;
    Place::with(section.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap())
}

#[test]
fn logs_give_the_same_figures_alerts_and_archive_through_kills_rotations_and_an_outage() {
    let (place, is_down) = (recipe("## Watch a folder of logs"), Arc::new(AtomicBool::new(false)));
    let down = Arc::clone(&is_down);
    let site = Site::new(move |_| (if down.load(SeqCst) { 503 } else { 200 }, String::new()));
    let start = || place.start(&["run", "p.yaml", "--set", &format!("WEBHOOK={}", site.url)]);
    let (mut random, mut truth) = (Rng::with_seed(7), String::new());
    let mut log = |service: &str, second: i64, level: &str, ms: u32| {
        // It begins ten minutes before a midnight.
        let time = jiff::Timestamp::from_second(1_704_153_000 + second).unwrap();
        let trace =
            if level == "ERROR" { "\nException: boom\n\tat Pool.take(Pool.java:88)" } else { "" };
        let line = format!("{time} {level} {service} {ms}ms{trace}");
        truth += &format!(
            "{}\n",
            serde_json::json!({ "time": time.to_string(), "level": level, "service": service, "ms": ms, "line": line })
        );
        place.append(&format!("logs/{service}.log"), &(line + "\n"));
    };
    ["shop", "auth"].iter().for_each(|service| place.write(&format!("logs/{service}.log"), ""));
    let mut run = start();
    until(|| place.call(&["top", "--once"]).code == Some(0));
    std::thread::sleep(1500 * MILLI);
    for minute in 0..20 {
        for second in minute * 60..(minute + 1) * 60 {
            for service in ["shop", "auth"] {
                let level = if random.u32(..100) < 6 { "ERROR" } else { "INFO" };
                log(service, second, level, random.u32(1..900));
            }
        }
        if minute == 3 {
            log("late-comer", 20 * 60 - 1, "ERROR", 5);
        }
        if minute % 4 == 2 {
            let to = format!("logs/shop.log.{}", 20_240_100 + minute);
            std::fs::rename(place.path("logs/shop.log"), place.path(&to)).unwrap();
        }
        is_down.store((6..12).contains(&minute), SeqCst);
        std::thread::sleep(random.u32(100..700) * MILLI);
        if minute == 11 {
            until(|| !site.answered(503).is_empty());
        }
        if minute % 3 == 1 {
            drop(run);
            run = start();
        }
    }
    // These close the last minute.
    ["shop", "auth", "late-comer"].iter().for_each(|service| log(service, 30 * 60, "INFO", 1));
    place.write("truth.jsonl", &truth);
    let lines = |name| std::fs::read_to_string(place.path(name)).unwrap_or_default();
    until(|| lines("minutes.jsonl").lines().count() >= 41);
    run.signal(Signal::TERM);
    run.finish().exits(0);

    let events = "select epoch(time::timestamptz), level, service, ms, line";
    let archived =
        duckdb(&place, &format!("{events}, day from 'archive/*/*.parquet' order by all"));
    assert!(
        archived
            == duckdb(&place, &format!("{events}, time::date from 'truth.jsonl' order by all"))
    );
    let expected =
        "select date_trunc('minute', time::timestamp) as start, service, count(*) as events,
        count_if(level = 'ERROR') as errors, round(quantile_cont(ms, 0.95), 6) from 'truth.jsonl'
        where time::timestamp < '2024-01-02 00:15' group by all";
    let found = |file| {
        duckdb(
            &place,
            &format!(
                "select start::timestamp, service, events, errors, round(p95, 6) from '{file}' order by all"
            ),
        )
    };
    assert_eq!(found("minutes.jsonl"), duckdb(&place, &format!("{expected} order by all")));
    place.write("alerts.jsonl", &site.bodies().join("\n"));
    assert_eq!(
        found("alerts.jsonl"),
        duckdb(&place, &format!("{expected} having errors / events > 0.05 order by all"))
    );
    assert_eq!(lines("rejects.jsonl"), "");
}

#[tokio::test]
async fn orders_reach_postgres_to_the_cent_as_duckdb_has_them() {
    let (place, installation) = (recipe("## Clean and rank orders"), Installation::new());
    let (server, mut random) = (&installation.server, Rng::with_seed(3));
    let customers = (0..50).map(|id| {
        format!(
            "{id},{},{}\n",
            ["north", "süd", "west"][id % 3],
            ["0.19", "0.07", "0.255", "0"][id % 4]
        )
    });
    place.write("customers.csv", &format!("id,region,vat\n{}", customers.collect::<String>()));
    let mut rows: Vec<_> = (0..6000)
        .map(|change| {
            // No two changes of an order are in one month.
            let (id, month) = (change % 2000, 1 + change / 2000 * 4 + random.usize(..4));
            let time = format!(
                "{:02}.{month:02}.2023 {}:{}",
                random.u8(1..=28),
                ["00", "01", "12", "23"][random.usize(..4)],
                random.u8(10..60)
            );
            let amount =
                format!("{}.{:03},{:02} €", random.u8(1..20), random.u16(..1000), random.u8(..100));
            let status = ["paid", " Paid ", "PAID", "open"][random.usize(..4)];
            format!("{id};{};{time};{amount};{status}\r\n", id % 50)
        })
        .collect();
    random.shuffle(&mut rows);
    place.write(
        "orders.csv",
        &format!("\u{feff}id;customer;changed;amount;status\r\n{}", rows.concat()),
    );
    server.sql("create table ranked_orders (id int primary key, region text, day date, gross numeric(12, 2), rank int)").await;
    for _ in 0..2 {
        place.call(&["run", "p.yaml", "--set", &format!("DATABASE_URL={}", server.url())]).exits(0);
    }
    let expected = duckdb(
        &place,
        "with changes as (select id::int as id, customer::int as customer, status, strptime(changed, '%d.%m.%Y %H:%M') as changed,
            replace(replace(amount[:-3], '.', ''), ',', '.')::decimal(12, 2) as amount from read_csv('orders.csv', all_varchar = true, delim = ';')),
        latest as (from changes qualify row_number() over (partition by id order by changed desc) = 1)
        select latest.id, region, changed::date, round(amount * (1 + vat::decimal(4, 3)), 2) as gross,
            row_number() over (partition by region order by gross desc, latest.id)
        from latest join read_csv('customers.csv', all_varchar = true) c on c.id::int = customer
        where lower(trim(status)) = 'paid' order by 1",
    );
    let loaded = "select string_agg(concat_ws('|', id, region, day, gross, rank), e'\\n' order by id) from ranked_orders";
    assert!(expected.lines().count() > 1400);
    assert_eq!(server.value(loaded).await, expected.trim_end());
}
