//! A file of random scripts, and inputs with bad records for it.

use fastrand::Rng;
use serde_json::json;

pub struct Writer(pub Rng);

impl Writer {
    /// Fills in a random template: `N` is a number, `T` text, `B` a bool, `V` any, `S` a statement.
    /// `L` is one that may change the kinds of the fields, or end the script.
    fn write(&mut self, sort: char, depth: usize) -> String {
        let (leaves, nodes) = match if "NTB".contains(sort) && self.0.u8(..60) == 0 {
            'V'
        } else {
            sort
        } {
            'N' => (
                "r.i | r.f | r[\"a b\"] | r.i | x | 2 | 0.5 | (-3)",
                "(N + N) | (N - N) | (N * N) | (N / N) | (N % N) | (N ** 2) | len(T) | abs(N) | max(N, N) \
                 | min(N, N) | (if B { N } else if B { N } else { N }) | (r.get(\"out\") ?? N) | [N, N][1] \
                 | to_int(N) | sqrt(to_float(N)) | round(r.f) | round(N, 1) | floor(N) | to_decimal(N) \
                 | parse_int(`${r.i}`) | (-N) | #{ k: N }.k",
            ),
            'T' => (
                "r.t | \"a\" | \"\\\"*/\\u202e{\"",
                "(T + T) | `${N} ${T}` | trim(T) | to_upper(T) | r.t.replace(T, T) | to_string(N) | type_of(N) \
                 | r.t.sub_string(1, 2) | r.t.split(\"a\")[0] | (if B { T } else { T })",
            ),
            'B' => (
                "(r.i > 0) | (\"out\" in r) | (r.i == ()) | (r.f < 2)",
                "(N < N) | (N == N) | (N != N) | (T >= T) | (B && B) | (B || B) | (!B) | (N in [1, 3]) \
                 | (T in [\"a\", \"b\"]) | (T in T) | starts_with(T, T) | is_empty(T) | (B == B)",
            ),
            'V' => ("() | r.i | r.t | [1, \"a\"]", "N | T | B | #{ z: V, a: V } | [V, V]"),
            'L' => (
                "r.copy = r; | r.n = #{ y: 1 }; r.n.y += r.i;",
                "if B { r.add = V; } | if B { return; } S | r.n = #{ y: V, z: V }; r.n.remove(\"y\");",
            ),
            _ => (
                "r.i += 1; | r.t = r.t; | r.gone = 1; r.remove(\"gone\"); | r.t = r.remove(\"t\");",
                "r.i = N; | r.out = N; | r.type = V; | r.f *= N; | r.t += T; | let x = N; | x -= N; \
                 | if B { r.i = N; r.t = T; } else { x = N; } | if B { r.f = N; } | { S S } | S S \
                 | if B { S } else { S } | r = #{ t: T, i: N, f: N, \"a b\": N };",
            ),
        };
        let choices = if depth == 0 || self.0.u8(..5) == 0 { leaves } else { nodes };
        let template = self.0.choice(choices.split(" | ").collect::<Vec<_>>()).unwrap();
        let fill = |c: char| match c {
            'N' | 'T' | 'B' | 'V' | 'S' => self.write(c, depth.saturating_sub(1)),
            _ => c.into(),
        };
        template.chars().map(fill).collect()
    }

    /// The settings of a stage, which may yet be refused.
    pub fn stage(&mut self, is_plain: bool) -> serde_json::Value {
        let (b, c, s) = (self.write('B', 3), self.write('B', 2), self.write('S', 3));
        let x = |script: String| format!("let x = 1; {script}");
        match self.0.u8(..if is_plain { 6 } else { 10 }) {
            0 => json!({ "type": "filter", "when": x(format!("{b} || {c}")) }),
            1 => json!({ "type": "filter", "when": x(format!("if {b} {{ return true; }} {c}")) }),
            2..6 => json!({ "type": "map", "script": x(s) }),
            6 | 7 => json!({ "type": "map", "script": x(self.write('L', 3)) }),
            8 => {
                json!({ "type": "flat_map", "script": x(format!("if {b} {{ [r, r] }} else {{ [r] }}")) })
            }
            _ => json!({
                "type": "scan", "state": { "sum": 0 },
                "script": x(format!("state.sum += r.i; r.sum = state.sum; {s} if {b} {{ return false; }}")),
            }),
        }
    }

    /// As CSV, and as JSON lines.
    pub fn inputs(&mut self) -> [String; 2] {
        let (mut csv, mut jsonl) = ("t,f,i,unread,a b\n".to_owned(), String::new());
        for _ in 0..200 {
            let mut pick = |cells: &[&'static str]| *self.0.choice(cells).unwrap();
            let t = pick(&["a", " é1 ", "", "banana", "b"]);
            let f = pick(&["1.5", "0.0", "-2.25", "1e300", "3.0", "7.50", "", "x"]);
            let i = pick(&[
                "0",
                "1",
                "3",
                "-7",
                "2",
                "70",
                "9223372036854775807",
                "18446744073709551615",
                "",
            ]);
            csv += &format!("{t},{f},{i},u,-4\n");
            let [f, i] = [f, i].map(|cell| match cell {
                "" => "null",
                "x" => "\"x\"",
                number => number,
            });
            let last = pick(&[",\"a b\":5", ",\"a b\":5", ",\"a b\":0.5", ""]);
            jsonl += &format!("{{\"t\":\"{t}\",\"f\":{f},\"i\":{i}{last}}}\n");
        }
        [csv, jsonl]
    }
}
