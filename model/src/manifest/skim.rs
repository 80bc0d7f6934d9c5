//! Keeps a few paths of a document and skips the rest, so that values and Secrets' data never reach memory
//! as a tree. What has another form than expected is skipped too: any kind may use these keys.

use std::cell::Cell;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub const RUN_TOGETHER: &str = "a document has several objects";
pub const TOO_MUCH: &str = "a document has too many objects";
/// The most that an object's annotations may have.
const LONGEST_TEXT: usize = 256 << 10;

pub enum Shape {
    Scalar,
    /// A boolean, which kubectl also takes as `no` or `on`.
    Flag,
    /// Only a number that stands for it, whatever the order of its keys.
    Digest,
    /// As JSON text, so that a long `List` is never a tree.
    Packed(&'static Shape),
    Map(&'static [(&'static str, &'static Shape)]),
    List(&'static Shape),
    /// A packed map, or an array of them.
    OneOrMany(&'static Shape),
}

impl Shape {
    /// The path of a field in `kept` that has another type than this shape's text, flags and maps.
    pub fn misfit(&self, kept: &Value) -> Option<String> {
        match (self, kept) {
            (Self::Map(shapes), Value::Object(members)) => shapes
                .iter()
                .find_map(|(key, shape)| Some(format!(".{key}{}", shape.misfit(members.get(*key)?)?))),
            (_, Value::Null) | (Self::Scalar, Value::String(_)) | (Self::Flag, Value::Bool(_)) => None,
            (Self::Scalar | Self::Flag | Self::Map(_), _) => Some(String::new()),
            (Self::Digest | Self::List(_) | Self::OneOrMany(_) | Self::Packed(_), _) => None,
        }
    }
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
        Ok(match self.shape {
            Shape::Packed(shape) => deserializer.deserialize_any(Self { shape, ..self })?.to_string().into(),
            Shape::Digest => match deserializer.deserialize_any(self)? {
                Value::Null => Value::Null,
                value => BuildHasherDefault::<DefaultHasher>::default().hash_one(value).into(),
            },
            _ => deserializer.deserialize_any(self)?,
        })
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
        let is_one_of = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        Ok(match self.shape {
            Shape::Flag if is_one_of(["y", "yes", "on", "true"]) => true.into(),
            Shape::Flag if is_one_of(["n", "no", "off", "false"]) => false.into(),
            _ => text[..text.floor_char_boundary(LONGEST_TEXT)].into(),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept: Vec<Value> = Vec::new();
        let shape = match self.shape {
            Shape::List(shape) | Shape::OneOrMany(shape) => shape,
            Shape::Digest => self.shape,
            _ => return IgnoredAny.visit_seq(items).map(|_| kept.into()),
        };
        while let Some(item) = items.next_element_seed(Self { shape, ..self })? {
            kept.push(item);
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let wanted = match self.shape {
            Shape::Map(wanted) | Shape::OneOrMany(Shape::Packed(Shape::Map(wanted))) => *wanted,
            _ => &[],
        };
        let (mut kept, mut repeated) = (Map::new(), 0);
        while let Some(key) = members.next_key::<String>()? {
            // Files that were joined with no `---` would read as their last object alone.
            let is_of_a_document =
                matches!(self.shape, Shape::OneOrMany(_)) && matches!(&*key, "kind" | "metadata");
            repeated += usize::from(is_of_a_document && kept.contains_key(&key));
            if repeated == 2 {
                return Err(A::Error::custom(RUN_TOGETHER));
            }
            let shape = wanted.iter().find(|(name, _)| *name == key).map(|(_, shape)| *shape);
            match shape.or(matches!(self.shape, Shape::Digest).then_some(self.shape)) {
                Some(shape) => drop(kept.insert(key, members.next_value_seed(Self { shape, ..self })?)),
                None => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(kept.into())
    }
}
