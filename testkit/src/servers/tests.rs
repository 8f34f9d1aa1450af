use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::{Folder, Postgres, Program, Server};

const HOLD_VARIABLE: &str = "WINDDOWN_TEST_HOLD_A_SERVER";

/// Whether the process has ended. No one may be there to reap an orphan, so a zombie has too.
fn has_ended(pid: &str) -> bool {
    let output = Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap();
    matches!(output.stdout.trim_ascii().first(), None | Some(b'Z'))
}

/// The ids of the descendants of `root`.
fn descendants(root: u32) -> Vec<String> {
    let output = Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let words: Vec<_> = table.split_whitespace().collect();
    let mut found = vec![root.to_string()];
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        found.extend(words.chunks(2).filter(|row| row[1] == parent).map(|row| row[0].to_owned()));
        next += 1;
    }
    found.split_off(1)
}

#[test]
fn a_killed_test_leaves_no_process_or_file() {
    if std::env::var_os(HOLD_VARIABLE).is_some() {
        let postgres = Postgres::start().unwrap();
        eprintln!("{}", postgres.server().folder().path().display());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut test = Command::new(std::env::current_exe().unwrap())
        .args(["a_killed_test_leaves_no_process_or_file", "--nocapture"])
        .env(HOLD_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(test.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    let folder = Path::new(line.trim_end());
    assert!(folder.join("data").is_dir(), "{line}");
    let processes = descendants(test.id());
    assert!(processes.len() > 3, "two guardians, a server and its children: {processes:?}");

    test.kill().unwrap();
    test.wait().unwrap();

    let deadline = Instant::now() + Duration::from_secs(60);
    while folder.exists() || !processes.iter().all(|pid| has_ended(pid)) {
        assert!(Instant::now() < deadline, "{folder:?} or one of {processes:?} is still there");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_server_restarts_on_its_port_and_is_gone_once_dropped() {
    let postgres = Postgres::start().unwrap();
    let server = postgres.server();
    let answers = || TcpStream::connect(("127.0.0.1", server.port())).is_ok();
    server.stop();
    assert!(!answers());
    server.restart().unwrap();
    assert!(answers());

    let folder = server.folder().path().to_owned();
    let pid = Pid::from_raw(server.pid().unwrap().try_into().unwrap()).unwrap();
    drop(postgres);
    assert!(!folder.exists());
    assert!(rustix::process::test_kill_process(pid).is_err());
}

#[test]
fn a_port_that_was_taken_meanwhile_is_given_up_for_another() {
    let mut taken = None;
    let server = Server::start(Folder::new().unwrap(), "listening", |_, port| {
        let script = if taken.is_none() {
            taken = Some((port, TcpListener::bind(("127.0.0.1", port))));
            "echo Address already in use; exit 1"
        } else {
            "echo listening; exec sleep 600"
        };
        Ok(Program::new("sh").args(["-c", script]))
    });
    assert_ne!(server.unwrap().port(), taken.unwrap().0);
}

#[test]
fn a_server_that_cannot_start_fails_with_its_output() {
    let program = Program::new("sh").args(["-c", "echo bad setting; exit 3"]);
    let error = Server::start(Folder::new().unwrap(), "listening", |_, _| Ok(program.clone()));
    assert!(error.unwrap_err().to_string().contains("bad setting"));
}
