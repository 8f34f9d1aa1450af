//! The dashboard on a real SQLite store, through HTTP and in headless Chromium.

#![cfg(unix)]

mod access;
mod browser;
mod guards;
mod limits;
mod looks;
mod pages;
mod support;
