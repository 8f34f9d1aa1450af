use std::any::Any;

use super::any::describe;
use super::variants::Error;
use crate::text::clean;

pub(crate) fn describe_panic(payload: &(dyn Any + Send)) -> String {
    // The way out of a handler whose checkpoint does not decode.
    if let Some(error) = payload.downcast_ref::<Error>() {
        return describe(error);
    }
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let message = owned.or_else(|| payload.downcast_ref::<&str>().copied());
    clean(format_args!("panicked: {}", message.unwrap_or("(no message)")))
}
