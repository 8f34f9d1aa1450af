//! The dashboard on a real SQLite store, through HTTP and in headless Chromium.

#![cfg(unix)]

mod access;
mod browser;
mod damage;
mod guards;
mod limits;
mod looks;
mod many;
mod pages;
mod recorder;
mod support;
mod tenants;
mod waiting;
