//! Keeps a few paths of a document and skips the rest, so that values and Secrets' data never reach memory
//! as a tree. What has another form than expected is skipped too: any kind may use these keys.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub const TOO_MUCH: &str = "a document has too many objects";
/// No name, and no annotation that is read, is longer.
const LONGEST_TEXT: usize = 1024;

pub enum Shape {
    Scalar,
    Map(&'static [(&'static str, &'static Shape)]),
    List(&'static Shape),
}

#[derive(Clone, Copy)]
pub struct Skim<'a> {
    pub shape: &'static Shape,
    /// How many more values may be kept.
    pub room: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Skim<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.room.set(self.room.get().checked_sub(1).ok_or_else(|| D::Error::custom(TOO_MUCH))?);
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Skim<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("anything")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        Ok(text[..text.floor_char_boundary(LONGEST_TEXT)].into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        match self.shape {
            Shape::List(shape) => {
                while let Some(item) = items.next_element_seed(Self { shape, ..self })? {
                    kept.push(item);
                }
            }
            _ => while items.next_element::<IgnoredAny>()?.is_some() {},
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let wanted = if let Shape::Map(wanted) = self.shape { *wanted } else { &[] };
        let mut kept = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            match wanted.iter().find(|(name, _)| *name == key) {
                Some((_, shape)) => drop(kept.insert(key, members.next_value_seed(Self { shape, ..self })?)),
                None => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(kept.into())
    }
}
