//! The integer type of token ids.

use std::str::FromStr;

use arrow_array::types::{Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};
use shardmill_message::{Setting, message};

use crate::{Result, TokenError};

const NAMES: &str = "uint8, int16, uint16, int32, uint32 or int64";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenType {
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
}

impl FromStr for TokenType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        serde_json::from_value(name.into())
            .map_err(|_| format!("{name:?} is no type of tokens; use {NAMES}"))
    }
}

impl TokenType {
    fn facts(self) -> (DataType, u32) {
        match self {
            Self::Uint8 => (DataType::UInt8, u8::MAX.into()),
            Self::Int16 => (DataType::Int16, i16::MAX as u32),
            Self::Uint16 => (DataType::UInt16, u16::MAX.into()),
            Self::Int32 => (DataType::Int32, i32::MAX as u32),
            Self::Uint32 => (DataType::UInt32, u32::MAX),
            Self::Int64 => (DataType::Int64, u32::MAX),
        }
    }

    pub fn data_type(self) -> DataType {
        self.facts().0
    }

    pub(crate) fn check(self, id: u32) -> Result<()> {
        let (data_type, largest) = self.facts();
        if id <= largest {
            return Ok(());
        }
        let name = shardmill_values::type_name(&data_type);
        let wider =
            Setting::TokenType(if id <= i32::MAX as u32 { "int32" } else { "int64" }.into());
        Err(TokenError::new(message!["the token id {id} does not fit {name}; pass ", wider]))
    }

    /// Every id must have been checked.
    pub(crate) fn array(self, ids: &[u32]) -> ArrayRef {
        fn of<T: ArrowPrimitiveType>(values: ScalarBuffer<T::Native>) -> ArrayRef {
            std::sync::Arc::new(PrimitiveArray::<T>::new(values, None))
        }
        fn converted<T: ArrowPrimitiveType>(ids: &[u32]) -> ArrayRef {
            of::<T>(ids.iter().map(|&id| T::Native::usize_as(id as usize)).collect())
        }
        match self {
            Self::Uint8 => converted::<UInt8Type>(ids),
            Self::Int16 => converted::<Int16Type>(ids),
            Self::Uint16 => converted::<UInt16Type>(ids),
            Self::Int32 => of::<Int32Type>(Buffer::from_slice_ref(ids).into()),
            Self::Uint32 => of::<UInt32Type>(Buffer::from_slice_ref(ids).into()),
            Self::Int64 => converted::<Int64Type>(ids),
        }
    }
}
