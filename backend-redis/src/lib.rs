#![doc = include_str!("../README.md")]

mod admin;
mod builder;
mod check;
mod connect;
mod connection;
mod credentials;
mod decode;
mod dial;
mod durability;
mod encode;
mod error;
mod link;
mod lookout;
mod mail;
mod migration;
mod record;
mod replica;
mod script;
mod sentinel;
mod settings;
mod slots;
mod socket;
mod store;
mod survey;
mod task;
mod tls;
mod topology;
mod url;
mod verifier;
mod wake;
mod worker;

pub use builder::RedisBuilder;
pub use store::RedisStore;
