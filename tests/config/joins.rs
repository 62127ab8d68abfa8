//! Joins, and numbers as keys.

use crate::stock_kit::*;

const LOOKUP: &str = "type: lookup_join, inputs: { in: [a], table: [b] }";
const WITHIN: &str = "type: join_within, inputs: { left: [a], right: [b] }, within: 1h";

/// The order of a join's results depends on how its inputs interleave.
async fn sorted(settings: &str, a: &str, b: &str) -> Result<(Vec<String>, Vec<String>), String> {
    let (mut out, mut bad) = through_two(settings, a, b).await?;
    out.sort();
    bad.sort();
    Ok((out, bad))
}

on_a_paused_clock! {
    async fn a_record_without_a_row_is_an_error_unless_told_otherwise() {
        for (unmatched, out, errors) in [
            ("", "{k:1,v:one}", &["no row for 2"][..]),
            (", unmatched: keep", "{k:1,v:one} {k:2,v:null}", &[]),
            (", unmatched: drop", "{k:1,v:one}", &[]),
        ] {
            let settings = format!("{LOOKUP}, by: [k], table_by: [id]{unmatched}");
            assert_gives(through_two(&settings, "[{k: 1}, {k: 2}]", "[{id: 1, v: one}]").await, out, errors);
        }
    }

    async fn a_left_join_gives_null_for_every_field_that_some_row_has() {
        let settings = format!("{LOOKUP}, by: [k], unmatched: keep, prefix: t_");
        let result = through_two(&settings, "[{k: 3}, {k: 2}]", "[{k: 1, v: x}, {w: y, k: 2}]");
        assert_gives(result.await, "{k:3,t_v:null,t_w:null} {k:2,t_v:null,t_w:y}", &[]);
    }

    async fn a_repeated_key_gives_every_match_unless_duplicates_says_otherwise() {
        for (duplicates, out, errors) in [
            ("", "{k:1,v:p} {k:1,v:q} {k:1,v:r}", &[][..]),
            (", duplicates: first", "{k:1,v:p}", &[]),
            (", duplicates: last", "{k:1,v:r}", &[]),
            (", duplicates: error", "{k:1,v:p}", &["`duplicates`", "`duplicates`"]),
        ] {
            let table = "[{k: 1, v: p}, {k: 1.0, v: q}, {k: 1.00, v: r}]";
            let settings = format!("{LOOKUP}, by: [k]{duplicates}");
            assert_gives(through_two(&settings, "[{k: 1}]", table).await, out, errors);
        }
    }

    async fn a_later_row_of_a_live_table_is_an_update() {
        let file = file("
            a: { type: values, records: [{ k: 1 }] }
            later: { type: delay, inputs: [a], duration: 1s }
            b: { type: values, records: [{ k: 1, v: old }, { k: 1, v: new }] }
            it: { type: lookup_join, inputs: { in: [later], table: [b] }, by: [k], live: true }
            out: { type: output, inputs: [it] }");
        assert_gives(run(&file).await, "{k:1,v:new}", &[]);
    }

    async fn null_in_any_part_of_a_key_matches_nothing() {
        let (a, b) = ("[{j: 1, k: null}, {j: 1, k: 2}]", "[{j: 1, k: null, v: x}, {j: 1, k: 2.0, v: y}]");
        for (join, unmatched) in [(LOOKUP, "keep"), (WITHIN, "keep_left")] {
            let settings = format!("{join}, by: [j, k], unmatched: {unmatched}");
            assert_gives(sorted(&settings, a, b).await, "{j:1,k:2,v:y} {j:1,k:null,v:null}", &[]);
        }
        for (join, unmatched) in [(LOOKUP, "keep"), (WITHIN, "keep_left")] {
            let settings = format!("{join}, by: [j, k], unmatched: {unmatched}");
            let (a, b) = ("[{j: '', k: ''}, {j: a, k: ''}]", "[{j: '', k: '', v: x}, {j: a, k: '', v: y}]");
            assert_gives(sorted(&settings, a, b).await, "{j:,k:,v:null} {j:a,k:,v:y}", &[]);
        }
        let strict = format!("{LOOKUP}, by: [k], prefix: b_");
        assert_gives(sorted(&strict, "[{k: null}]", b).await, "", &["null matches nothing"]);
    }

    async fn keys_of_kinds_that_never_match_are_an_error_whatever_becomes_of_the_unmatched() {
        let int = "`k` is int here, but `k` is text in";
        for unmatched in ["keep", "drop", "error"] {
            let [lookup, within] = [LOOKUP, WITHIN].map(|it| format!("{it}, by: [k], unmatched: {unmatched}"));
            assert_gives(sorted(&lookup, "[{k: 1}]", "[{k: '1'}]").await, "", &[int]);
            assert_gives(sorted(&lookup, "[{k: 1}]", "[{k: 2}, {k: '1'}]").await, "", &[int]);
            assert_gives(sorted(&within, "[{k: 1}]", "[{k: '1'}]").await, "", &[int, "`types`"]);
        }
        let file = file(&format!("
            days: {{ type: values, records: [{{ k: '2020-04-03' }}] }}
            times: {{ type: values, records: [{{ k: '2020-04-03T00:00:00Z' }}] }}
            a: {{ type: convert, inputs: [days], types: {{ k: date }} }}
            b: {{ type: convert, inputs: [times], types: {{ k: time }} }}
            it: {{ {LOOKUP}, by: [k], unmatched: drop }}
            out: {{ type: output, inputs: [it] }}"));
        assert_mentions(run(&file).await.unwrap_err(), &["is date here", "is time in `table`"]);
    }

    async fn an_empty_key_is_of_no_kind() {
        let settings = format!("{LOOKUP}, by: [k], unmatched: keep");
        let result = through_two(&settings, "[{k: 1}, {k: 2}]", "[{k: 1, v: x}, {k: '', v: y}]");
        assert_gives(result.await, "{k:1,v:x} {k:2,v:null}", &[]);
    }

    async fn records_with_no_partner_in_time_are_kept_with_nulls_if_that_is_asked_for() {
        let (a, b) = ("[{v: a, k: 1}, {v: b, k: 2}]", "[{id: 2, v: c}, {id: 3, v: d}]");
        for (unmatched, out, errors) in [
            ("drop", "{v:b,k:2,b_v:c}", &[][..]),
            ("error", "{v:b,k:2,b_v:c}", &["no partner for 1", "no partner for 3"]),
            ("keep_left", "{v:a,k:1,b_v:null} {v:b,k:2,b_v:c}", &[]),
            ("keep_right", "{v:b,k:2,b_v:c} {v:null,k:3,b_v:d}", &[]),
            ("keep", "{v:a,k:1,b_v:null} {v:b,k:2,b_v:c} {v:null,k:3,b_v:d}", &[]),
        ] {
            let settings = format!("{WITHIN}, by: [k], right_by: [id], prefix: b_, unmatched: {unmatched}");
            assert_gives(sorted(&settings, a, b).await, out, errors);
        }
    }

    async fn records_with_no_partner_in_time_can_be_read_from_ports() {
        let file = file("
            a: { type: values, records: [{ k: 1, t: 0 }, { k: 1, t: 100 }] }
            b: { type: values, records: [{ k: 1, t: 2 }, { k: 1, t: 50 }] }
            it: { type: join_within, inputs: { left: [a], right: [b] }, by: [k], within: 5s, prefix: b_,
                  time: { field: t, format: epoch_seconds } }
            pairs: { type: discard, inputs: [it] }
            out: { type: output, inputs: [it.unmatched_left] }
            bad: { type: output, inputs: [it.unmatched_right] }");
        let (left, right) = run(&file).await.unwrap();
        assert_eq!([brief(&left), brief(&right)], ["{k:1,t:100}", "{k:1,t:50}"]);
    }

    async fn equal_numbers_are_one_key_in_every_stage() {
        let scan = "type: scan, by: [k], state: { n: 0 }, script: 'state.n += 1; r = #{ n: state.n };'";
        for (settings, out) in [
            ("type: unique, by: [k]", "{k:1}"),
            ("type: unique", "{k:1}"),
            ("type: dedup, by: [k]", "{k:1}"),
            ("type: aggregate, by: [k], fields: { n: count(), ks: count_distinct(k) }", "{k:1,n:3,ks:1}"),
            ("type: window, by: [k], size: 5, fields: { n: count() }", "{k:1,n:3}"),
            ("type: batch, by: [k], size: 5", "{k:1,records:[{k:1},{k:1.0},{k:1.00}]}"),
            (scan, "{n:1} {n:2} {n:3}"),
            (&format!("{scan}, replicas: {{ count: 16, by: [k] }}"), "{n:1} {n:2} {n:3}"),
        ] {
            assert_gives(through(settings, "[{k: 1}, {k: 1.0}, {k: 1.00}]").await, out, &[]);
        }
    }
}
