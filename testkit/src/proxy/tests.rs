use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::Proxy;

const PATIENCE: Duration = Duration::from_secs(20);

/// A proxy, and a server that the test plays by hand. All of it blocks the test's own thread.
struct Rig {
    proxy: Proxy,
    server: TcpListener,
}

impl Rig {
    fn new() -> Self {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        Self { proxy: Proxy::start(server.local_addr().unwrap()).unwrap(), server }
    }

    fn dial(&self) -> TcpStream {
        TcpStream::connect(self.proxy.address()).unwrap()
    }

    /// The client's end and the server's end of a connection that has been seen to work.
    fn connect(&self) -> (TcpStream, TcpStream) {
        let ends = (self.dial(), self.server.accept().unwrap().0);
        assert_works(&ends.0, &ends.1);
        ends
    }
}

fn send(mut stream: &TcpStream, text: &str) {
    stream.write_all(text.as_bytes()).unwrap();
}

#[track_caller]
fn assert_gets(mut stream: &TcpStream, text: &str) {
    let mut got = vec![0; text.len()];
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_exact(&mut got).unwrap();
    assert!(got == text.as_bytes());
}

#[track_caller]
fn assert_works(client: &TcpStream, server: &TcpStream) {
    send(client, "ping");
    assert_gets(server, "ping");
    send(server, "pong");
    assert_gets(client, "pong");
}

/// Why no byte came. A plain `read` with a timeout would also end at a signal, as when another
/// test's process ends.
#[track_caller]
fn read_error(mut stream: &TcpStream, patience: Duration) -> std::io::Error {
    stream.set_read_timeout(Some(patience)).unwrap();
    stream.read_exact(&mut [0]).unwrap_err()
}

#[track_caller]
fn assert_silent(stream: &TcpStream) {
    let error = read_error(stream, Duration::from_millis(100));
    assert!(matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut), "{error}");
}

#[track_caller]
fn assert_closed(stream: &TcpStream) {
    let kind = read_error(stream, PATIENCE).kind();
    assert!(matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset), "{kind}");
}

#[test]
fn a_close_is_passed_on_after_the_data() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    send(&server, "bye");
    drop(server);
    assert_gets(&client, "bye");
    assert_closed(&client);
}

#[test]
fn a_delay_is_paid_once_for_a_long_reply() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    let latency = Duration::from_millis(500);
    rig.proxy.delay(latency);
    // This is at least 256 chunks, which would take two minutes if each paid it anew.
    let reply = "0123456789abcdef".repeat(1 << 20);
    let start = Instant::now();
    send(&server, &reply);
    assert_gets(&client, &reply[..1]);
    assert!(start.elapsed() >= latency);
    assert_gets(&client, &reply[1..]);
    assert!(start.elapsed() < latency * 128);
}

#[test]
fn a_narrow_link_is_shared_by_its_connections_until_it_heals() {
    let rig = Rig::new();
    let ((first, first_server), (second, second_server)) = (rig.connect(), rig.connect());
    rig.proxy.narrow(10_000);
    let (text, start) = ("x".repeat(2000), Instant::now());
    send(&first, &text);
    send(&second, &text);
    assert_gets(&first_server, &text);
    assert_gets(&second_server, &text);
    assert!(start.elapsed() >= Duration::from_millis(400));

    // This would take longer than a read waits, and yet holds up no other connection.
    let long = "x".repeat(1 << 20);
    let start = Instant::now();
    send(&first_server, &long);
    assert_gets(&first, &text);
    assert!(start.elapsed() >= Duration::from_millis(190));
    assert_works(&second, &second_server);
    rig.proxy.heal();
    assert_gets(&first, &long[text.len()..]);
    assert!(start.elapsed() < PATIENCE);
}

#[test]
fn a_reply_is_dropped_after_the_server_got_the_request() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.drop_replies();
    send(&client, "request");
    assert_gets(&server, "request");
    send(&server, "reply");
    drop(server);
    assert_closed(&client);
    rig.proxy.heal();
    rig.connect();
}

#[tokio::test]
async fn a_held_request_is_overtaken_and_arrives_after_its_client_has_closed() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.hold_requests();
    send(&client, "late");
    drop(client);
    rig.proxy.holding().await;
    rig.proxy.heal();
    rig.connect();
    assert_silent(&server);

    let serve = std::thread::spawn(move || {
        assert_gets(&server, "late");
        assert_closed(&server);
    });
    rig.proxy.deliver().await;
    serve.join().unwrap();
}

#[tokio::test]
async fn a_connection_works_again_once_its_request_is_delivered() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.hold_requests();
    send(&client, "late");
    rig.proxy.holding().await;
    rig.proxy.deliver().await;
    assert_gets(&server, "late");
    assert_works(&client, &server);
}

#[test]
fn silence_passes_nothing_until_it_is_healed() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.silence();
    let newcomer = rig.dial();
    send(&client, "request");
    send(&server, "reply");
    [&client, &server, &newcomer].into_iter().for_each(assert_silent);
    rig.proxy.heal();
    assert_gets(&server, "request");
    assert_gets(&client, "reply");
    assert_works(&newcomer, &rig.server.accept().unwrap().0);
}

#[test]
fn existing_connections_can_stay_silent_while_new_ones_work() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.silence_existing();
    rig.proxy.heal();
    send(&server, "reply");
    rig.connect();
    assert_silent(&client);
    drop(client);
    assert_silent(&server);
}

#[test]
fn a_cut_closes_old_and_new_connections_until_it_is_healed() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    rig.proxy.cut();
    [&client, &server, &rig.dial()].into_iter().for_each(assert_closed);
    rig.proxy.heal();

    let (client, _server) = rig.connect();
    rig.proxy.cut();
    rig.proxy.heal();
    assert_closed(&client);
}

#[test]
fn old_connections_stay_with_the_old_upstream() {
    let mut rig = Rig::new();
    let (client, server) = rig.connect();
    rig.server = TcpListener::bind("127.0.0.1:0").unwrap();
    rig.proxy.point_at(rig.server.local_addr().unwrap()).unwrap();
    rig.connect();
    assert_works(&client, &server);
}

#[test]
fn dropping_the_proxy_closes_its_connections() {
    let rig = Rig::new();
    let (client, server) = rig.connect();
    drop(rig.proxy);
    [&client, &server].into_iter().for_each(assert_closed);
}

#[test]
fn a_url_changes_only_in_its_host_and_port() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = |address| format!("postgres://me:p%40ss@{address}/jobs?schema=a%20b");
    let direct = url(format!("localhost:{}", server.local_addr().unwrap().port()));
    let rig = Rig { proxy: Proxy::in_front_of(&direct).unwrap(), server };
    assert_eq!(rig.proxy.url(&direct).unwrap(), url(rig.proxy.address().to_string()));
    rig.connect();
}

#[test]
fn a_url_without_a_port_is_refused() {
    for url in ["sqlite://jobs.db", "sqlite:///data/jobs.db", "not a url"] {
        assert!(Proxy::in_front_of(url).unwrap_err().to_string().contains("a host and a port"));
    }
}
