//! The graph API's descriptors, with typed attributes.

use std::sync::Arc;

use crate::backends::native::cudnn::api::{Api, Raw};
use crate::backends::native::cudnn::descriptors::{Descriptor, Handle};
use crate::worker::Attempt;

/// `cudnnBackendDescriptorType_t`.
#[derive(Clone, Copy)]
pub enum Kind {
    Convolution = 1,
    Engine = 2,
    EngineConfig = 3,
    Heuristics = 4,
    Plan = 5,
    KnobChoice = 7,
    KnobInfo = 8,
    ConvForward = 10,
    ConvBackwardFilter = 11,
    ConvBackwardData = 12,
    Graph = 15,
    VariantPack = 16,
    Tensor = 17,
    NormForward = 29,
    NormBackward = 30,
}

/// The members of `cudnnBackendAttributeType_t` that are C enums.
#[derive(Clone, Copy)]
pub enum Enum {
    DataType = 1,
    ConvolutionMode = 7,
    HeuristicsMode = 8,
    KnobType = 9,
    NumericalNote = 11,
    BehaviourNote = 19,
    NormMode = 27,
    NormPhase = 28,
}

const HANDLE: i32 = 0;
const BOOLEAN: i32 = 2;
const INT64: i32 = 3;
const FLOAT: i32 = 4;
const DOUBLE: i32 = 5;
const POINTER: i32 = 6;
const DESCRIPTOR: i32 = 15;
const CHAR: i32 = 24;

pub enum Value<'a> {
    Handle(Handle),
    True,
    Int(i64),
    Sizes(&'a [usize]),
    F32(f32),
    F64(f64),
    Addresses(&'a [u64]),
    Text(&'a [u8]),
    Enum(Enum, i32),
    Node(&'a Node),
    Nodes(&'a [Node]),
}

/// A descriptor that keeps those it refers to alive.
#[derive(Clone)]
pub struct Node(Arc<(Descriptor, Vec<Node>)>);

impl Node {
    fn create(api: &'static Api, kind: Kind) -> Attempt<Descriptor> {
        // SAFETY: the two calls are a pair.
        unsafe {
            Descriptor::new(
                api,
                |new| api.cudnnBackendCreateDescriptor(kind as i32, new),
                Api::cudnnBackendDestroyDescriptor,
            )
        }
    }

    /// Creates a descriptor, sets these attributes by their numbers, and finalises it.
    pub fn build(api: &'static Api, kind: Kind, attributes: &[(i32, Value)]) -> Attempt<Self> {
        fn set<T>(on: &Descriptor, name: i32, kind: i32, values: &[T]) -> Attempt {
            // SAFETY: each caller below pairs the type's number with the matching `T`.
            unsafe {
                on.api.cudnnBackendSetAttribute(
                    on.raw,
                    name,
                    kind,
                    values.len() as i64,
                    values.as_ptr().cast(),
                )
            }
        }
        let (own, mut children) = (Self::create(api, kind)?, Vec::new());
        for &(name, ref value) in attributes {
            let mut adopt = |nodes: &[Node]| {
                children.extend_from_slice(nodes);
                set(&own, name, DESCRIPTOR, &nodes.iter().map(Node::raw).collect::<Vec<_>>())
            };
            match *value {
                Value::Handle(handle) => set(&own, name, HANDLE, &[handle.raw]),
                Value::True => set(&own, name, BOOLEAN, &[true]),
                Value::Int(value) => set(&own, name, INT64, &[value]),
                Value::Sizes(sizes) => {
                    set(&own, name, INT64, &sizes.iter().map(|&n| n as i64).collect::<Vec<_>>())
                }
                Value::F32(value) => set(&own, name, FLOAT, &[value]),
                Value::F64(value) => set(&own, name, DOUBLE, &[value]),
                Value::Addresses(addresses) => set(&own, name, POINTER, addresses),
                Value::Text(text) => set(&own, name, CHAR, text),
                Value::Enum(kind, value) => set(&own, name, kind as i32, &[value]),
                Value::Node(node) => adopt(std::slice::from_ref(node)),
                Value::Nodes([]) => Ok(()),
                Value::Nodes(nodes) => adopt(nodes),
            }?;
        }
        // SAFETY: the descriptor is live.
        unsafe { api.cudnnBackendFinalize(own.raw) }?;
        Ok(Self(Arc::new((own, children))))
    }

    pub fn api(&self) -> &'static Api {
        self.0.0.api
    }

    pub fn raw(&self) -> Raw {
        self.0.0.raw
    }

    /// Fills `values` and cuts it to the number that was written.
    fn get<T>(&self, name: i32, kind: i32, mut values: Vec<T>) -> Attempt<Vec<T>> {
        let (room, mut count) = (values.len() as i64, 0);
        // SAFETY: each caller pairs the type's number with the matching `T`, and `room` is true.
        unsafe {
            self.api().cudnnBackendGetAttribute(
                self.raw(),
                name,
                kind,
                room,
                &mut count,
                values.as_mut_ptr().cast(),
            )
        }?;
        values.truncate(count.max(0) as usize);
        Ok(values)
    }

    pub fn int(&self, name: i32) -> Attempt<i64> {
        Ok(self.get(name, INT64, vec![0])?.first().copied().unwrap_or(0))
    }

    pub fn enums(&self, name: i32, kind: Enum, most: usize) -> Attempt<Vec<i32>> {
        self.get(name, kind as i32, vec![0; most])
    }

    pub fn text(&self, name: i32) -> Attempt<Vec<u8>> {
        self.get(name, CHAR, vec![0; self.len(name, CHAR)?.min(1 << 28)])
    }

    /// The number of descriptors in an attribute.
    pub fn count(&self, name: i32) -> Attempt<usize> {
        Ok(self.len(name, DESCRIPTOR)?.min(1 << 16))
    }

    fn len(&self, name: i32, kind: i32) -> Attempt<usize> {
        let mut count = 0;
        // SAFETY: with no room, only the count is written.
        unsafe {
            self.api().cudnnBackendGetAttribute(
                self.raw(),
                name,
                kind,
                0,
                &mut count,
                std::ptr::null_mut(),
            )
        }?;
        Ok(count.max(0) as usize)
    }

    /// cuDNN fills descriptors that the caller has created.
    pub fn nodes(&self, name: i32, kind: Kind, most: usize) -> Attempt<Vec<Self>> {
        let empty: Vec<_> =
            (0..most).map(|_| Self::create(self.api(), kind)).collect::<Attempt<_>>()?;
        let filled = self.get(name, DESCRIPTOR, empty.iter().map(|d| d.raw).collect())?.len();
        Ok(empty
            .into_iter()
            .take(filled)
            .map(|own| Self(Arc::new((own, vec![self.clone()]))))
            .collect())
    }
}
