use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::{Decode, Encode, Postgres, Type};
use winddown_core::{JobId, WorkerId};

/// PostgreSQL's `uuid` in its binary form. sqlx's own needs a feature that drags in its SQLite
/// driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uuid([u8; 16]);

impl Type<Postgres> for Uuid {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(2950))
    }
}

impl PgHasArrayType for Uuid {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(2951))
    }
}

impl Encode<'_, Postgres> for Uuid {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }
}

impl Decode<'_, Postgres> for Uuid {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(value.as_bytes()?.try_into()?))
    }
}

impl From<JobId> for Uuid {
    fn from(id: JobId) -> Self {
        Self(*id.as_bytes())
    }
}

impl From<WorkerId> for Uuid {
    fn from(id: WorkerId) -> Self {
        Self(*id.as_bytes())
    }
}

impl From<Uuid> for JobId {
    fn from(id: Uuid) -> Self {
        Self::from_bytes(id.0)
    }
}

impl From<Uuid> for WorkerId {
    fn from(id: Uuid) -> Self {
        Self::from_bytes(id.0)
    }
}
