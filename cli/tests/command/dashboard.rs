//! That `dashboard` passes its flags on. The pages are tested in their own crate.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use winddown_testkit::servers::Redis;

use crate::support::{Process, Queue, run, until};

const TOKEN: &str = "0123456789abcdef";

on_every_backend![it_serves_whoever_has_its_link_until_it_is_stopped];

/// Returns its address, and the rest of the link that it prints.
fn serve(queue: &Queue, flags: &str) -> (Process, String, String) {
    queue.write("log", "");
    let server = queue.start(&mut queue.command(&format!("dashboard --listen 127.0.0.1:0{flags}")));
    let link = || Some(queue.read("log").split_once("http://")?.1.split_once('\n')?.0.to_owned());
    let link = until("the link", link);
    let (address, rest) = link.split_once('/').unwrap();
    (server, address.to_owned(), rest.to_owned())
}

fn bearer(token: &str) -> String {
    format!("\r\nAuthorization: Bearer {token}")
}

fn request(address: &str, line: &str, headers: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    let request = format!("{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn cancel(address: &str, id: &str, more: &str) -> String {
    let own = format!("Host: {address}\r\nOrigin: http://{address}\r\nContent-Length: 0{more}");
    request(address, &format!("POST /jobs/{id}/cancel"), &own)
}

fn it_serves_whoever_has_its_link_until_it_is_stopped(queue: &Queue) {
    let id = queue.ok("enqueue k");
    let (mut server, address, rest) = serve(queue, "");
    for reply in [request(&address, "GET /jobs", "Host: localhost"), cancel(&address, &id, "")] {
        assert!(reply.starts_with("HTTP/1.1 401") && !reply.contains("ready"), "{reply}");
    }
    assert_eq!(queue.job(&id)["state"], "ready");

    let bearer = bearer(rest.strip_prefix("#token=").unwrap());
    assert!(request(&address, "GET /jobs", &format!("Host: localhost{bearer}")).contains(&id));
    let reply = cancel(&address, &id, &bearer);
    assert_eq!(queue.job(&id)["state"], "cancelled", "{reply}");
    server.signal(Signal::INT);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn each_start_makes_a_new_token() {
    let queue = Queue::sqlite();
    queue.ok("migrate");
    let (first, second) = (serve(&queue, "").2, serve(&queue, "").2);
    assert!(first != second && first.len() >= "#token=".len() + 32, "{first} {second}");
}

#[test]
fn a_token_and_read_only_are_enforced() {
    let queue = Queue::sqlite();
    let id = queue.ok("enqueue k");
    let (_server, address, _) = serve(&queue, &format!(" --read-only --token {TOKEN}"));
    assert!(!queue.read("log").contains(TOKEN));
    assert!(request(&address, "GET /jobs", "Host: localhost").starts_with("HTTP/1.1 401"));
    let bearer = bearer(TOKEN);
    assert!(request(&address, "GET /jobs", &format!("Host: localhost{bearer}")).contains(&id));
    assert!(cancel(&address, &id, &bearer).starts_with("HTTP/1.1 403"));
    assert_eq!(queue.job(&id)["state"], "ready");
}

#[test]
fn an_outage_gets_a_page_that_says_so() {
    let (mut queue, redis) = (Queue::sqlite(), Redis::start(&[]).unwrap());
    queue.url = redis.url().to_string();
    queue.ok("enqueue k");
    let (_server, address, _) = serve(&queue, &format!(" --token {TOKEN}"));
    let page = || request(&address, "GET /queues", &format!("Host: localhost{}", bearer(TOKEN)));
    until("the count", || page().contains("Ready</span><b>1<").then_some(()));
    redis.server().stop();
    let reply = page();
    assert!(reply.starts_with("HTTP/1.1 503") && reply.contains("out of reach"), "{reply}");
}

#[test]
fn a_missing_store_or_a_short_token_is_refused() {
    let queue = Queue::sqlite();
    queue.run("dashboard --listen 127.0.0.1:0").fails(1, "has no winddown store");
    queue.ok("migrate");
    let mut short = queue.command("dashboard --listen 127.0.0.1:0");
    run(short.env("WINDDOWN_DASHBOARD_TOKEN", "short")).fails(2, "at least 16");
}
