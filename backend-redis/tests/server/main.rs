//! What only Redis does, on real servers. The conformance suite is in `winddown-testkit`.
//!
//! Servers are started and administered by blocking calls, so a test that has tasks to keep running
//! meanwhile uses the multi-threaded runtime.

#![cfg(unix)]

mod access;
mod bounds;
mod clock;
mod connect;
mod credentials;
mod cutter;
mod damage;
mod failover;
mod features;
mod format;
mod front;
mod hosts;
mod keys;
mod load;
mod mail;
mod migration;
mod raw;
mod reading;
mod recovery;
mod replicas;
mod risks;
mod support;
mod tenants;
mod tls;
mod undo;
mod wake;
mod work;
