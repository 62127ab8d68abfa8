//! Standard input and output. Each test runs itself again as a child, which plays the program.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use super::*;

const AS_CHILD: &str = "TEEJOIN_TEST_CHILD";
/// Ends what the test harness prints.
const BEGIN: &str = "the program begins\n";

struct Program {
    child: Child,
    input: Option<ChildStdin>,
    output: Option<BufReader<ChildStdout>>,
}

/// Makes a test of each pair: a program that ends as a `main` would, and its user.
macro_rules! with_a_child {
    ($($(#[$meta:meta])* fn $name:ident() { program: $program:expr, user: $user:expr, })*) => {$(
        #[test]
        $(#[$meta])*
        fn $name() {
            if std::env::var_os(AS_CHILD).is_some() {
                be_the_program($program);
            }
            let name = concat!(module_path!(), "::", stringify!($name));
            let user: fn(Program) = $user;
            run_on(Runtime::CurrentThread, async move || user(Program::start(name)));
        }
    )*};
}

fn be_the_program(program: impl AsyncFnOnce(Pipeline) -> StageResult + Send + 'static) -> ! {
    // This returns once the runtime is dropped, which a read on the blocking pool would prevent.
    run_on(Runtime::TwoWorkers, async || {
        print!("{BEGIN}");
        if let Err(error) = program(Pipeline::new()).await {
            eprint!("{error}");
            std::process::exit(1);
        }
    });
    std::process::exit(0)
}

impl Program {
    fn start(test: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([test.split_once("::").unwrap().1, "--exact", "--nocapture"])
            .env(AS_CHILD, "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (input, output) = (child.stdin.take(), child.stdout.take().map(BufReader::new));
        let mut program = Self { child, input, output };
        while !program.read_line().ends_with(BEGIN) {}
        program
    }

    fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(
            self.output.as_mut().unwrap().read_line(&mut line).unwrap(),
            0,
            "no more output"
        );
        line
    }

    #[cfg(unix)]
    fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// The exit code, the rest of the output, and what went to standard error.
    fn wait(mut self) -> (i32, Vec<u8>, String) {
        let (mut rest, mut errors) = (Vec::new(), String::new());
        if let Some(output) = &mut self.output {
            output.read_to_end(&mut rest).unwrap();
        }
        self.child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (self.child.wait().unwrap().code().unwrap(), rest, errors)
    }

    fn expect_quiet_exit(self, rest: impl AsRef<[u8]>) {
        let (code, output, errors) = self.wait();
        assert_eq!((code, errors.as_str()), (0, ""));
        assert_eq!(output.escape_ascii().to_string(), rest.as_ref().escape_ascii().to_string());
    }
}

async fn run(p: Pipeline) -> StageResult {
    Ok(p.run().await.map(drop)?)
}

async fn number_good_lines(p: Pipeline) -> StageResult {
    p.stdin_lines().on_error(OnError::Skip).map(numbered).write_lines(Destination::stdout());
    run(p).await
}

with_a_child! {
    fn lines_are_answered_as_they_come_and_bad_ones_can_be_skipped() {
        program: number_good_lines,
        user: |mut program| {
            program.write("\u{FEFF}a\r\nb");
            assert_eq!(program.read_line(), "1 a\n");
            program.write(b"c\n\xFF\nd");
            program.input = None;
            program.expect_quiet_exit("2 bc\n4 d\n");
        },
    }

    fn bytes_pass_through_unchanged() {
        program: async |p| {
            p.stdin_bytes().write_bytes(Destination::stdout());
            run(p).await
        },
        user: |mut program| {
            let bytes = Vec::from_iter((0..40 * BLOCK).map(|n| (n % 257) as u8));
            let (mut input, copy) = (program.input.take().unwrap(), bytes.clone());
            std::thread::spawn(move || input.write_all(&copy));
            assert!(program.wait() == (0, bytes, String::new()));
        },
    }

    fn a_bad_line_ends_the_program_while_its_input_is_still_open() {
        program: async |p| {
            p.stdin_lines().for_each(drop);
            run(p).await
        },
        user: |mut program| {
            program.write(b"a\n\xFF\n");
            let (code, _, errors) = program.wait();
            assert_eq!(code, 1);
            assert_mentions(errors, &["stdin_lines#1", "standard input, line 2:", "UTF-8"]);
        },
    }

    fn take_ends_the_program_while_its_input_is_still_open() {
        program: async |p| {
            p.stdin_lines().take(1).write_lines(Destination::stdout());
            run(p).await
        },
        user: |mut program| {
            program.write("a\n");
            program.expect_quiet_exit("a\n");
        },
    }

    fn an_endless_program_exits_quietly_when_its_reader_leaves() {
        program: async |p| {
            p.iter(0_u64..).write_lines(Destination::stdout());
            let summary = p.run().await?;
            assert!(summary.stage("write_lines#1").unwrap().dropped() > 0);
            Ok(())
        },
        user: |mut program| {
            assert_eq!(program.read_line(), "0\n");
            program.output = None;
            program.expect_quiet_exit("");
        },
    }

    #[cfg(unix)]
    fn sigterm_ends_the_program_while_its_input_is_open_and_silent() {
        program: async |p| {
            use tokio::signal::unix::{SignalKind, signal};
            let mut terminate = signal(SignalKind::terminate())?;
            p.stdin_lines().write_lines(Destination::stdout());
            Ok(p.run_until(terminate.recv(), HOUR).await.map(drop)?)
        },
        user: |mut program| {
            program.write("a\nb\nc\n");
            assert_eq!([(); 3].map(|()| program.read_line()), ["a\n", "b\n", "c\n"]);
            program.terminate();
            program.expect_quiet_exit("");
        },
    }

    fn a_shutdown_delivers_every_line_that_was_read() {
        program: async |p| {
            let mut lines = p.stdin_lines().on_error(OnError::Skip).capacity(1).receiver();
            let running = p.start().await?;
            lines.recv().await;
            let (result, rest) = tokio::join!(running.shutdown(HOUR), lines.count());
            print!("{rest} {}", result?.stage("stdin_lines#1").unwrap().errors());
            Ok(())
        },
        user: |mut program| {
            // Few enough bytes to arrive in one read.
            program.write(b"a\n\xFF\n".repeat(100));
            program.expect_quiet_exit("99 100");
        },
    }

    #[cfg(target_os = "linux")]
    fn a_huge_line_is_never_held_in_memory() {
        program: number_good_lines,
        user: |mut program| {
            let status = PathBuf::from(format!("/proc/{}/status", program.child.id()));
            let peak_kib = || -> u64 {
                let status = text_of(&status);
                let peak = status.split_once("VmHWM:").unwrap().1;
                peak.split_whitespace().next().unwrap().parse().unwrap()
            };
            program.write("first\n");
            assert_eq!(program.read_line(), "1 first\n");
            let before = peak_kib();
            (0..1024).for_each(|_| program.write([b'x'; BLOCK]));
            program.write("\nlast\n");
            assert_eq!(program.read_line(), "3 last\n");
            assert!(peak_kib() < before + 16 * 1024, "a line of 64 MiB was held");
            program.input = None;
            program.expect_quiet_exit("");
        },
    }
}
