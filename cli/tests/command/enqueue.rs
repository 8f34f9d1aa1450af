//! `enqueue`, and the files that it reads.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;
use winddown::JobId;
use winddown_testkit::servers::Redis;

use crate::support::{Queue, run};

on_every_backend![every_option_is_stored, a_bad_line_is_named_with_what_was_enqueued];

fn every_option_is_stored(queue: &Queue) {
    let parent = queue.ok("enqueue k -1 --delay 1h --unique u");
    assert_eq!(queue.ok("enqueue k 2 --unique u"), parent);
    assert_eq!(queue.json("enqueue k --unique u"), json!({"id": parent, "duplicate": true}));
    let job = queue.job(&parent);
    assert_eq!([&job["state"], &job["args"]], [&json!("scheduled"), &json!(-1)]);

    let id = queue
        .ok(&format!("enqueue k --queue q --priority -7 --key t --key-limit 3 --after {parent}"));
    let job = queue.job(&id);
    let expected = json!({
        "id": id, "kind": "k", "queue": "q", "state": "waiting", "priority": -7, "args": {},
        "key": "t", "key_limit": 3, "parents": [parent], "output": null, "history": [],
        "attempts": 0, "interruptions": 0, "crashes": 0, "steps": {}, "cancel_cause": null,
        "worker_id": null, "last_error": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(job.get(name), Some(value), "{name}");
    }
    let orphan = format!("enqueue k --after {}", JobId::generate());
    queue.run(&orphan).fails(3, "is not in the store");
    let stats = &queue.json("stats")["queues"];
    assert_eq!(
        [&stats["q"]["waiting"], &stats["default"]["scheduled"], &stats["q"]["ready"]],
        [1, 1, 0]
    );
}

fn a_bad_line_is_named_with_what_was_enqueued(queue: &Queue) {
    let good: String = (1..=1200).map(|n| format!("{n}\n")).collect();
    queue.write("jobs", good + "\n{oops\n7\n");
    let ran = queue.run("enqueue k --from jobs").fails(2, "line 1202 is not JSON");
    let ran = ran.fails(2, "1200 jobs enqueued, up to and including line 1200; nothing after");
    let listed = queue.json("list --all");
    let stored = listed.as_array().unwrap().iter().rev();
    assert!(stored.clone().map(|job| &job["id"]).eq(ran.out.lines()));
    assert!(stored.map(|job| &job["args"]).eq(1..=1200));
}

#[test]
fn files_are_read_as_people_save_them() {
    let queue = Queue::sqlite();
    let windows = "\u{feff}{\"b\": \"é\u{fffd}\"}\r\n\r\n  [2] \r\n\u{feff}3";
    let files: [Vec<u8>; 3] = [
        windows.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for file in files {
        queue.write("jobs", file);
        let input = File::open(queue.path("jobs")).unwrap();
        let piped = run(queue.command("enqueue k --from -").stdin(input)).ok();
        for ids in [queue.ok("enqueue k --from jobs"), piped] {
            assert_eq!(ids.lines().count(), 3);
            for (id, args) in ids.lines().zip(["{\"b\": \"é\u{fffd}\"}", "[2]", "3"]) {
                assert!(
                    queue.ok(&format!("show {id} --json")).contains(&format!("\"args\":{args},"))
                );
            }
        }
    }
}

#[test]
fn input_that_cannot_be_read_is_refused_with_its_cause() {
    let queue = Queue::sqlite();
    queue.run("enqueue k {oops").fails(2, "not JSON");
    queue.run("enqueue k --from missing").fails(2, "could not open \"missing\"");
    assert!(!queue.path("jobs.db").exists());
    let string = |bytes: usize| format!("\"{}\"\r\n", "x".repeat(bytes - 2)).into_bytes();
    for (file, cause) in [
        (b"\"caf\xe9\"\n".to_vec(), "line 1 is not JSON: its encoding is not valid"),
        // In UTF-16: half of a surrogate pair, half of a character, and no byte order mark.
        (b"\xff\xfe\"\0\x3d\xd8\"\0".to_vec(), "its encoding is not valid"),
        (b"\xff\xfe1\x002".to_vec(), "its encoding is not valid"),
        (b"1\0\n\0".to_vec(), "in UTF-8"),
        (b"1\r2\r".to_vec(), "with LF or CRLF"),
        (b"{\n}\n".to_vec(), "one whole value on each line"),
        (vec![b'['; 10_000], "recursion limit"),
        (string((1 << 20) + 1), "line 1 is over the limit"),
    ] {
        queue.write("jobs", file);
        queue.run("enqueue k --from jobs").fails(2, cause).fails(2, "nothing was enqueued");
    }
    queue.run("enqueue k --from /dev/zero").fails(2, "line 1 is over the limit");
    queue.run("enqueue k --priority 5000").fails(2, "from -1000 to 1000");
    assert_eq!(queue.json("list"), json!([]));

    queue.write("jobs", string(1 << 20));
    queue.ok("enqueue k --from jobs");
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn json_that_a_handler_could_not_read_is_refused_with_advice_that_fits() {
    let queue = Queue::sqlite();
    for (json, advice) in [
        (r#"{"t":"cut \ud83d"}"#, "half of a character"),
        (r#"{"t":"\ude00 cut"}"#, "half of a character"),
        (r#"{"\ud83d\u0041":1}"#, "half of a character"),
        (r#"{"n":1e400}"#, "write it as a string"),
        (&format!("-{}", "9".repeat(400)), "write it as a string"),
        (&nested(128), "at most 127 deep"),
    ] {
        queue.write("jobs", format!("0\n{json}\n"));
        let line = queue.run("enqueue k --from jobs").fails(2, "line 2 cannot be stored");
        let argument = run(queue.command("enqueue k --").arg(json)).fails(2, "cannot be stored");
        for ran in [line, argument].map(|ran| ran.fails(2, advice)) {
            assert!(!ran.err.contains("not JSON") && !ran.err.contains("jq"), "{ran:?}");
        }
    }
    queue.write("jobs", nested(127) + "\n\"\\ud83d\\ude00\"\n1e308\n1e-400");
    assert_eq!(queue.ok("enqueue k --from jobs").lines().count(), 4);
}

#[test]
fn a_file_that_is_one_array_is_met_with_the_way_to_split_it() {
    const SPLIT: &str = "jq -c '.[]'";
    let queue = Queue::sqlite();
    queue.ok("migrate");
    let enqueue = |file: &str| {
        queue.write("jobs", file);
        queue.run("enqueue k --from jobs")
    };
    let ran = enqueue("\u{feff}\r\n [1, 2]\r\n\r\n");
    assert!(ran.err.contains("one job") && ran.err.contains(SPLIT), "{ran:?}");
    assert_eq!(queue.job(&ran.ok())["args"], json!([1, 2]));
    enqueue("[\n  1,\n  2\n]\n").fails(2, SPLIT);
    enqueue(&format!("[{}1]", "1,".repeat(1 << 20))).fails(2, "over the limit").fails(2, SPLIT);
    for file in ["[1, 2]\n[3]\n", "{\"a\": [1]}\n", "", "[1]\n[oops\n", "{oops"] {
        assert!(!enqueue(file).err.contains(SPLIT), "{file}");
    }
}

#[test]
fn a_long_file_may_wait_for_many_parents() {
    let queue = Queue::sqlite();
    queue.write("parents", "0\n".repeat(101));
    let parents = queue.ok("enqueue k --from parents");
    let after: String = parents.lines().map(|id| format!(" --after {id}")).collect();
    queue.write("jobs", "1\n".repeat(2000));
    let ids = queue.ok(&format!("enqueue k --from jobs{after}"));
    assert_eq!(ids.lines().count(), 2000);
    assert_eq!(queue.job(ids.lines().last().unwrap())["parents"].as_array().unwrap().len(), 101);
}

#[test]
fn a_stream_is_stored_as_it_comes_and_accounts_for_a_signal() {
    let queue = Queue::sqlite();
    let mut stream = queue
        .start(queue.command("enqueue k --from -").stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut ids = BufReader::new(stream.0.stdout.take().unwrap()).lines();
    for number in [100, 200] {
        writeln!(stream.0.stdin.as_ref().unwrap(), "{number}").unwrap();
        assert_eq!(queue.job(&ids.next().unwrap().unwrap())["args"], number);
    }
    stream.signal(Signal::INT);
    assert_eq!(stream.exit_code(), Some(1));
    assert!(queue.read("log").contains("2 jobs enqueued, up to and including line 2"));
}

#[test]
fn a_store_that_goes_away_leaves_one_batch_in_doubt() {
    let (queue, server) = (Queue::sqlite(), Redis::start(&[]).unwrap());
    let mut command = queue.command("enqueue k --from -");
    command.env("WINDDOWN_URL", server.url()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut stream = queue.start(&mut command);
    let mut ids = BufReader::new(stream.0.stdout.take().unwrap()).lines();
    writeln!(stream.0.stdin.as_ref().unwrap(), "100").unwrap();
    ids.next().unwrap().unwrap();
    server.server().stop();
    writeln!(stream.0.stdin.as_ref().unwrap(), "200").unwrap();
    assert_eq!(stream.exit_code(), Some(5));
    assert!(queue.read("log").contains("including line 1; lines 2 to 2 were all stored if job"));

    let ran = run(queue.command("stats --url").arg(server.url())).fails(5, "Redis");
    assert!(!ran.err.contains(Redis::password()));
}

#[test]
fn one_unique_key_for_a_whole_file_is_refused() {
    let queue = Queue::sqlite();
    queue.write("jobs", "1\n2\n3\n");
    queue.run("enqueue k --from jobs --unique u").fails(2, "only the first line would be stored");
    assert!(!queue.path("jobs.db").exists());
}

#[test]
fn a_new_file_is_announced_once() {
    for line in ["enqueue k", "migrate", "work k --stop-when-done --soft-stop-timeout 1m -- true"] {
        let queue = Queue::sqlite();
        let words = format!("created a new store in {:?}", queue.path("jobs.db"));
        assert_eq!([(); 2].map(|()| queue.run(line).err.contains(&words)), [true, false], "{line}");
    }
}

#[test]
fn an_enqueue_says_if_the_server_could_not_be_checked() {
    let (mut queue, server) = (
        Queue::sqlite(),
        winddown_testkit::servers::Redis::start(&["rename-command INFO ''"]).unwrap(),
    );
    queue.url = server.url().to_string();
    let ran = queue.run("enqueue k");
    assert!(ran.code == 0 && ran.err.contains("could not check Redis"), "{}", ran.err);
}
