//! What the first lines of a CSV file settle, and the rows that are no data.

use crate::files::read;
use crate::kit::*;

/// The records without their quotes and braces, and then `!` and each error.
async fn outcome(settings: &str, text: &str) -> String {
    let (out, bad) = read(&format!("type: read_csv, {settings}"), text)
        .await
        .unwrap_or_else(|why| (vec![], vec![why]));
    let out = out.iter().map(|record| record.replace(['"', '{', '}'], ""));
    out.chain(bad.iter().map(|why| format!("!{why}"))).collect::<Vec<_>>().join(" / ")
}

/// Each case has settings, a file, its records, and a part of its one error, if it has one.
async fn check(cases: &[(&str, &str, &str, &str)]) {
    for &(settings, text, records, error) in cases {
        let outcome = outcome(settings, text).await;
        let mut parts = outcome.split('!').map(|part| part.trim_end_matches(" / "));
        assert_eq!(parts.next(), Some(records), "{settings}\n{text}\n{outcome}");
        let errors: Vec<_> = parts.collect();
        assert_eq!(errors.len(), usize::from(!error.is_empty()), "{settings}\n{text}\n{outcome}");
        assert_mentions(errors.concat(), &[error]);
    }
}

#[tokio::test]
async fn comments_are_left_out_or_refused_and_never_become_a_header_or_a_row() {
    let preamble = format!("{}a,b\n1,2\n", "# so, it goes\n".repeat(40));
    let long = format!("{}a,b\n1,2\n", "# so, it goes\n".repeat(100));
    check(&[
        ("", "# saved 2024-03-05, 10:00\na,b\n1,2\n", "a:1,b:2", ""),
        ("", &preamble, "a:1,b:2", ""),
        ("", &long, "", "`comment`"),
        ("comment: '#'", &long, "a:1,b:2", ""),
        ("", "# by hand, in May\na,b\nx,y\n", "", "`comment`"),
        ("", "a,b\n1,2\n# checked\n", "a:1,b:2", "`comment`"),
        ("", "a,b\n1,2\n# checked, twice\n", "a:1,b:2", "`comment`"),
        ("", "a,b\n1,2\n#3,4\n", "a:1,b:2", "`comment`"),
        ("", "#,b\nx,y\n", "#:x,b:y", ""),
        ("", "#host,role\nalpha,web\nbeta,db\n", "#host:alpha,role:web / #host:beta,role:db", ""),
        ("", "#gene\tscore\nabc\tNA\ndef\t1\n", "", "`comment`"),
        ("", "# made by hand, in May\na,b\nx,1\n", "a:x,b:1", ""),
        ("", "# of cars,b\n1,2\n", "# of cars:1,b:2", ""),
        ("", "a,b\n#fff,x\n#123,y\n", "a:#fff,b:x / a:#123,b:y", ""),
        ("comment: none", "a,b\n# 1,2\n", "a:# 1,b:2", ""),
        ("comment: //", "// \"x\na,b\n\"1\n//\",2\n//3,4\n", "a:1\\n//,b:2", ""),
    ])
    .await;
}

#[tokio::test]
async fn spaces_after_delimiters_are_left_out_where_the_header_has_them_and_else_need_trim() {
    check(&[
        ("", "a, b\n1, x\n2, \" y\"\n", "a:1,b:x / a:2,b: y", ""),
        ("", "a   ,b\nOslo,1\nRom ,2\n", "a:Oslo,b:1 / a:Rom,b:2", ""),
        ("", "a,b\n1, x\n2, y\n", "", "`trim`"),
        ("", "a,b,c\n1,x,y\n2,x,y\n3, x, y\n", "", "`trim`"),
        ("", "a,b\n1,x\n2,y\n3, z\n", "a:1,b:x / a:2,b:y / a:3,b: z", ""),
        ("types: { b: int }", "a,b\nx, 1\n", "a:x,b:1", ""),
        ("trim: true", "a,b\n1 , x \n", "a:1,b:x", ""),
        ("trim: false", "a, b\n1, x\n", "a:1,b: x", ""),
    ])
    .await;
}

#[tokio::test]
async fn a_stray_quote_between_tabs_joins_no_rows() {
    let stray = "a\tb\n\"x\t1\ny\"\t2\n";
    check(&[
        ("", stray, "", "`quote`"),
        ("", "a\tb\n\"x\" y\t1\n", "", "`quote: none`"),
        ("", "a\tb\n\"x\t1\nshort\ny\"\t2\n", "", "`quote`"),
        ("quote: none", stray, "a:\\x,b:1 / a:y\\,b:2", ""),
        ("quote: '\"'", stray, "a:x\\t1\\ny,b:2", ""),
        ("", "a\tb\n\"x\ny\"\t2\n", "a:x\\ny,b:2", ""),
        ("quote: \"'\"", "a,b\n'x,''y',2\n", "a:x,'y,b:2", ""),
    ])
    .await;
}

#[tokio::test]
async fn one_column_whose_values_hold_delimiters_is_not_taken_for_a_title() {
    let names = "name\nSmith, John\nDoe, Jane\n";
    check(&[
        ("", names, "", "`delimiter: none`"),
        ("delimiter: none", names, "name:Smith, John / name:Doe, Jane", ""),
        ("keep: [name]", names, "name:Smith, John / name:Doe, Jane", ""),
        ("types: { a: float }", "a\n1,5\n2\n", "a:1.5 / a:2.0", ""),
        ("", "Staff\n\na,b\nx,y\n", "a:x,b:y", ""),
        ("", "Staff list\na,b\nx,y\n", "a:x,b:y", ""),
        ("", "Home address\nElm Street, Oslo\nOak Road, Apt 4\n", "", "`delimiter: none`"),
        ("", "Sales report,2024,\na,b,c\nx,y,1\n", "a:x,b:y,c:1", ""),
        ("", "Sales\na,b\nx,1\n", "a:x,b:1", ""),
    ])
    .await;
}

#[tokio::test]
async fn a_last_row_is_one_of_totals_only_by_its_label_and_its_sums() {
    let two = "a:x,b:1 / a:y,b:2";
    check(&[
        ("", "a,b\nx,1\ny,2\nTotal,3\n\n", two, ""),
        ("", "a,b\nx,1\ny,2\n\"Grand total:\",3\nMade in May\n", two, "1 cell"),
        ("types: { a: int }", "a,b\n1,1\n2,2\nSum,3\n", "a:1,b:1 / a:2,b:2", ""),
        (
            "",
            "a;b\nx;1.000,34 €\ny;−0,33 €\nSumme;1.000,01 €\n",
            "a:x,b:1.000,34 € / a:y,b:−0,33 €",
            "",
        ),
        ("", "a,b\nx,0.34\ny,0.33\nTotal,0.66\n", "a:x,b:0.34 / a:y,b:0.33", "`total_row`"),
        ("", "a,b\nx,Rs. 5\ny,5e-1\n*** TOTAL ***,5.5\n", "a:x,b:Rs. 5 / a:y,b:5e-1", ""),
        ("", "a,b\nx,1\ny,2\nSubtotal,3\nTotal,3\n", two, ""),
        ("", "a,b\nx,1\ny,2\nTotal,3\nSource: us,\n", "a:x,b:1 / a:y,b:2 / a:Source: us,b:", ""),
        ("keep: [b]", "n,a,b\n1,x,1\n2,y,2\n,Total,3\n", "b:1 / b:2", ""),
        ("", "a,b\nx,1\ny,2\nTotal Recall,3\n", two, "`total_row`"),
        ("", "a,b\nx,1\ny,2\nGrand Rapids,3\n", "a:x,b:1 / a:y,b:2 / a:Grand Rapids,b:3", ""),
        ("keep: [b]", "a,b\nx,5\nSubtotal,5\nTax,1\nTotal,6\n", "b:5 / b:5 / b:1", "subtotals"),
        ("", "a,b\nx,1\ny,2\nTotal,4\n", "a:x,b:1 / a:y,b:2 / a:Total,b:4", ""),
        ("", "a,b\nx,1\ny,2\nz,3\n", "a:x,b:1 / a:y,b:2 / a:z,b:3", ""),
        ("", "a,b\nx,1\nTotal,1\ny,2\n", "a:x,b:1 / a:Total,b:1 / a:y,b:2", ""),
        ("", "a,b,c\nx,1,5\nTotal,1,7\n", "a:x,b:1,c:5", "`total_row`"),
        (
            "keep: [b]",
            "a,b\nx,1\nx in all,1\ny,2\ny in all,2\nTotal,3\n",
            "b:1 / b:1 / b:2 / b:2",
            "subtotals",
        ),
        ("total_row: skip", "a,b\nx,1\ny,2\nTotal,4\n", two, ""),
        ("total_row: keep", "a,b\nx,1\nTotal,1\n", "a:x,b:1 / a:Total,b:1", ""),
    ])
    .await;
}

#[tokio::test]
async fn repeated_and_missing_names_matter_only_where_they_are_used() {
    let late = format!("a,b,\n{}1,2,x\n", ",,\n".repeat(100));
    check(&[
        ("keep: [a]", "a,b,b\n1,2,3\n", "a:1", ""),
        ("", "a,b,b\n1,2,3\n", "a:1,b_1:2,b_2:3", ""),
        ("keep: [b]", "a,b,b\n1,2,3\n", "", "`columns`"),
        ("", "a,b,\n1,2\n3,4,x\n", "a:1,b:2,column_3: / a:3,b:4,column_3:x", ""),
        ("", &late, "", "`keep`"),
        ("keep: [b]", &late, "b:2", ""),
        ("keep: [a, bb]", "a,b\n1,2\n", "", "`keep` names `bb`"),
        ("", "a,b\n1,2\n\u{feff}a,b\n3,4\n", "a:1,b:2 / a:3,b:4", "repeats the header"),
    ])
    .await;
}

#[tokio::test]
async fn the_first_lines_settle_the_decimal_mark_and_later_rows_do_not() {
    let float = "types: { a: float }";
    let late = format!("a;b\n1;x\n{}1,5;x\n1,234;x\n", ";\n".repeat(100));
    check(&[
        (float, "a;b\n1,234;x\n2,5;x\n", "a:1.234,b:x / a:2.5,b:x", ""),
        (float, "a;b\n1.234;x\n2,5;x\n", "a:2.5,b:x", "`decimal`"),
        (float, &late, "a:1.0,b:x / a:1.5,b:x", "`decimal`"),
        (float, "a\tb\n1.234\tx\n12,5\tx\n", "a:12.5,b:x", "`decimal`"),
        (float, "a\tb\n1.250\t1.050,42\n", "", "`decimal`"),
        ("types: { a: float, b: float }", "a\tb\n1.250\t1.050,42\n", "", "`decimal`"),
        (float, "a\tb\n7\tx\n12,5\tx\n1.5\tx\n", "a:7.0,b:x / a:12.5,b:x", "`decimal`"),
        ("types: { a: decimal, b: decimal }", "a;b\n1,230;2,50\n", "a:1.230,b:2.50", ""),
    ])
    .await;
}

#[tokio::test]
async fn null_markers_hold_in_every_column() {
    let text = "a,b\nNULL,n/a\nx, NaN\n";
    check(&[
        ("types: { b: float }, nulls: [NULL, n/a, NaN]", text, "a:null,b:null / a:x,b:null", ""),
        ("types: { b: float }, nulls: [NaN]", text, "a:x,b:null", "`nulls`"),
    ])
    .await;
}

#[tokio::test]
async fn rows_that_hold_no_record_are_counted() {
    let data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&data, "a,b\nx,1\n\n,\n# note\nTotal,1\n").unwrap();
    let stages = "
        read: { type: read_csv, path: '${PATH}', comment: '#' }
        out: { type: discard, inputs: [read] }";
    let file = file(stages).with_var("PATH", data.path().to_string_lossy());
    let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
    assert_eq!(live.wait().await.unwrap().stage("read").unwrap().dropped(), 4);
}
