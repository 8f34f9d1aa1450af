//! Writes users' values as JSON, for arguments, outputs, checkpoints and steps alike.

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::error::Error;
use crate::text::clean;

/// As `serde_json` writes it, with two differences. NaN and the infinities are refused, since they
/// would come back as `null`. A `HashSet` is sorted, so that equal sets give equal text.
pub(crate) fn write<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<String> {
    serde_json::to_string(&Exact(value))
}

/// As [`write`], for a part of a larger text.
pub(crate) fn write_raw<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Box<RawValue>> {
    to_raw_value(&Exact(value))
}

pub(crate) fn not_json(what: &str, error: serde_json::Error) -> Error {
    Error::Invalid(clean(format_args!("{what} cannot be stored as JSON: {}", explain(&error))))
}

/// The error, with advice if it is about JSON that is valid and that `serde_json` does not read.
pub(crate) fn explain(error: &serde_json::Error) -> String {
    const HALF: &str = "an escape from \\ud800 to \\udfff is half of a character, as is left when \
                        text is cut inside an emoji, so remove it or add the other half";
    // Only its text says which error it is.
    const ADVICE: [(&str, &str); 4] = [
        ("recursion limit exceeded", "arrays and objects may be nested at most 127 deep"),
        ("number out of range", "the number does not fit a 64-bit float, so write it as a string"),
        ("unexpected end of hex escape", HALF),
        ("lone leading surrogate", HALF),
    ];
    let text = clean(error);
    match ADVICE.iter().find(|(start, _)| text.starts_with(start)) {
        Some((_, advice)) => format!("{text}; {advice}"),
        None => text,
    }
}

/// Wraps a value, a serializer or one of its parts, and also wraps whatever they hand each other.
struct Exact<T>(T);

impl<T: Serialize + ?Sized> Serialize for Exact<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Exact(serializer))
    }
}

fn finite<E: ser::Error>(number: f64) -> Result<(), E> {
    match number.is_finite() {
        true => Ok(()),
        false => Err(E::custom(format_args!("{number} is not a JSON number; use None or a text"))),
    }
}

/// serde writes a set as it writes a list, so only the name of its type tells them apart.
fn is_hash_set<T>() -> bool {
    // The name of a slice of sets begins as that of a set does, but for a bracket.
    let path = std::any::type_name::<T>().split(['<', '[']).next();
    path.is_some_and(|path| path.ends_with("::HashSet"))
}

type Name = &'static str;

/// Methods that have no value to wrap. With `-> Part`, they begin a value that has parts.
macro_rules! pass_on {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
    ($($method:ident($($name:ident: $type:ty),*) -> $part:ident;)*) => {$(
        type $part = Exact<S::$part>;

        fn $method(self, $($name: $type),*) -> Result<Self::$part, S::Error> {
            self.0.$method($($name),*).map(Exact)
        }
    )*};
}

/// Methods whose last argument is a value.
macro_rules! wrap_value {
    ($self:ty => $ok:ty: $($method:ident($($name:ident: $type:ty),*)),*) => {$(
        fn $method<T>(self: $self, $($name: $type,)* value: &T) -> Result<$ok, S::Error>
        where
            T: Serialize + ?Sized,
        {
            self.0.$method($($name,)* &Exact(value))
        }
    )*};
}

impl<S: Serializer> Serializer for Exact<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_f32(self, number: f32) -> Result<S::Ok, S::Error> {
        finite(number.into()).and_then(|()| self.0.serialize_f32(number))
    }

    fn serialize_f64(self, number: f64) -> Result<S::Ok, S::Error> {
        finite(number).and_then(|()| self.0.serialize_f64(number))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        if is_hash_set::<I>() {
            let items: Result<Vec<_>, _> = items.into_iter().map(|item| write_raw(&item)).collect();
            let mut items = items.map_err(S::Error::custom)?;
            items.sort_unstable_by(|a, b| a.get().cmp(b.get()));
            return self.0.collect_seq(items);
        }
        let mut list = self.serialize_seq(None)?;
        for item in items {
            ser::SerializeSeq::serialize_element(&mut list, &item)?;
        }
        ser::SerializeSeq::end(list)
    }

    pass_on! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    pass_on! {
        serialize_seq(len: Option<usize>) -> SerializeSeq;
        serialize_tuple(len: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeTupleVariant;
        serialize_map(len: Option<usize>) -> SerializeMap;
        serialize_struct(name: Name, len: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize)
            -> SerializeStructVariant;
    }

    wrap_value!(Self => S::Ok:
        serialize_some(),
        serialize_newtype_struct(name: Name),
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    );
}

macro_rules! parts {
    ($($part:ident { $($methods:tt)* })*) => {$(
        impl<S: ser::$part> ser::$part for Exact<S> {
            type Ok = S::Ok;
            type Error = S::Error;

            wrap_value!(&mut Self => (): $($methods)*);
            pass_on! { end(); }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(name: Name) }
    SerializeStructVariant { serialize_field(name: Name) }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet, HashSet};

    use serde::Serialize;

    use super::*;

    #[derive(Serialize)]
    struct Pair(u128, f64);

    #[derive(Serialize)]
    struct Wrapped(f64);

    #[derive(Serialize)]
    enum Shape {
        List(Vec<Option<f64>>),
        Tuple((char, f32), i8),
        Map(BTreeMap<u8, f64>),
        Pair(Pair),
        Fields {
            wrapped: Wrapped,
            raw: Box<RawValue>,
            set: BTreeSet<u8>,
        },
        Flat {
            #[serde(flatten)]
            rest: BTreeMap<&'static str, f64>,
        },
    }

    fn shapes(number: f64) -> [Shape; 6] {
        let raw = RawValue::from_string("[1e999, 2]".to_owned()).unwrap();
        [
            Shape::List(vec![None, Some(number)]),
            Shape::Tuple(('é', number as f32), -1),
            Shape::Map([(1, number)].into()),
            Shape::Pair(Pair(u128::MAX, number)),
            Shape::Fields { wrapped: Wrapped(number), raw, set: [9, 10].into() },
            Shape::Flat { rest: [("a", number)].into() },
        ]
    }

    /// The digests of stored unique keys depend on this.
    #[test]
    fn ordinary_values_are_written_as_serde_json_writes_them() {
        assert_eq!(write(&shapes(0.1)).unwrap(), serde_json::to_string(&shapes(0.1)).unwrap());
        assert_eq!(write(&Vec::<u8>::new()).unwrap(), "[]");
    }

    #[test]
    fn a_number_that_json_cannot_hold_is_refused_wherever_it_is() {
        for shape in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().flat_map(shapes) {
            assert!(write(&shape).unwrap_err().to_string().contains("is not a JSON number"));
        }
    }

    #[test]
    fn only_hash_sets_are_sorted() {
        let sets = vec![HashSet::from([7, 9, 5, 6, 8]), HashSet::from([2, 1])];
        for json in [write(&sets), write(sets.as_slice())] {
            assert_eq!(json.unwrap(), "[[5,6,7,8,9],[1,2]]");
        }
    }
}
