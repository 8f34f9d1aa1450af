//! `send`.

use std::fs::File;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use winddown::{Context, JobId, JobSpec, Unique, Worker};

use crate::support::{Queue, run};

on_every_backend![a_message_finds_its_job_by_id_unique_key_or_arguments];

fn unread(queue: &Queue, id: &str) -> Value {
    queue.job(id)["mailbox"]["unread"].take()
}

fn a_message_finds_its_job_by_id_unique_key_or_arguments(queue: &Queue) {
    let plain = queue.ok("enqueue k --unique u");
    let acme = queue.ok("enqueue k --unique u --tenant acme");
    assert_eq!(queue.ok(&format!("send {plain} a -1")), plain);
    assert_eq!(queue.ok("send k a --unique u"), plain);
    assert_eq!(queue.ok("send k b --unique u --tenant acme"), acme);
    let in_a_program = |line| run(queue.command(line).env("WINDDOWN_TENANT", "acme")).ok();
    assert_eq!(in_a_program("send k b --unique u"), acme);
    assert_eq!(in_a_program("send k c --unique u --no-tenant"), plain);
    assert_eq!(unread(queue, &plain), json!({"a": 2, "c": 1}));

    let mut by_args = String::new();
    queue.with_client(async |client| {
        let job = JobSpec::raw("k", r#"{"a":1,"b":2}"#).unique(Unique::by_args());
        by_args = client.enqueue(job).await.unwrap().id().to_string();
    });
    let once = r#"send k paid --args {"b":2,"a":1} --idempotency-key e1"#;
    assert_eq!(queue.json(once), json!({"id": by_args, "duplicate": false}));
    assert_eq!(queue.json(once), json!({"id": by_args, "duplicate": true}));
    assert_eq!(unread(queue, &by_args), json!({"paid": 1}));

    queue.run("send k a --unique u --tenant other").fails(3, "holds that unique key");
    queue.run(&format!("send {} a", JobId::generate())).fails(3, "not in the store");
    queue.ok(&format!("cancel {plain}"));
    queue.run(&format!("send {plain} a")).fails(4, "is cancelled, so the message was not sent");
}

#[test]
fn a_full_mailbox_is_an_error_that_says_so() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    queue.with_client(async |client| {
        for number in 0..winddown::store::MAILBOX_LIMIT {
            client.send(id.parse::<JobId>().unwrap(), "a", &number).await.unwrap();
        }
    });
    queue.run(&format!("send {id} a")).fails(4, "is full");
}

#[test]
fn a_message_arrives_as_it_was_written_in_an_argument_a_file_or_a_pipe() {
    const MESSAGE: &str = "{\r\n  \"é\": 12345678901234567890123\r\n}";
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    let marked = format!("\u{feff}{MESSAGE}\r\n");
    queue.write("utf-8", &marked);
    queue.write("utf-16", Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes)));
    run(queue.command(&format!("send {id} a")).arg(MESSAGE)).ok();
    queue.ok(&format!("send {id} a --from utf-16"));
    let pipe = File::open(queue.path("utf-8")).unwrap();
    run(queue.command(&format!("send {id} a --from -")).stdin(pipe)).ok();
    queue.with_client(async |client| {
        let handler = async |_: String, ctx: Context| {
            let mut texts = Vec::new();
            while let Some(message) = ctx.receive::<Box<RawValue>>("a", Duration::ZERO).await? {
                texts.push(message.get().to_owned());
            }
            anyhow::Ok(json!(texts).to_string())
        };
        let worker = Worker::builder(client.clone()).handle_raw("k", handler);
        let worker = worker.build().unwrap().start().await.unwrap();
        client.wait(id.parse().unwrap()).await.unwrap();
        worker.stop().await;
    });
    let job = queue.job(&id);
    assert_eq!(job["output"], json!([MESSAGE, MESSAGE, MESSAGE]));
    assert_eq!(job["mailbox"]["unread"], json!({}));
}

#[test]
fn bad_input_is_refused_and_sends_nothing() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    queue.write("empty", "");
    queue.write("two", "1\n2\n");
    queue.write("latin-1", b"\"\xe9\"");
    queue.write("large", json!("x".repeat(70_000)).to_string());
    queue.write("huge", "1".repeat(2_000_000));
    for (rest, words) in [
        ("{a}", "the message is not JSON"),
        ("1e400", "does not fit"),
        ("1 --from two", "cannot be used with"),
        ("--from empty", "exactly one value"),
        ("--from two", "exactly one value"),
        ("--from latin-1", "encoding is not valid"),
        ("--from large", "send a reference"),
        ("--from huge", "send a reference"),
        ("--from missing", "could not open"),
        ("--from .", "could not be read"),
        ("--tenant acme", "--unique"),
        ("--args {", "the arguments are not JSON"),
        ("--idempotency-key=", "is empty"),
    ] {
        queue.run(&format!("send {id} a {rest}")).fails(2, words);
    }
    queue.run("send k a").fails(2, "--unique KEY or --args JSON");
    assert_eq!(unread(&queue, &id), json!({}));
}
