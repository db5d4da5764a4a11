named_enum! {
    /// The type of the elements that an atomic acts on. See `fi_atomic(3)`.
    Datatype, "datatype", "FI_" {
        Int8 = 0 "INT8", Uint8 = 1 "UINT8", Int16 = 2 "INT16", Uint16 = 3 "UINT16",
        Int32 = 4 "INT32", Uint32 = 5 "UINT32", Int64 = 6 "INT64", Uint64 = 7 "UINT64",
        Float = 8 "FLOAT", Double = 9 "DOUBLE",
        FloatComplex = 10 "FLOAT_COMPLEX", DoubleComplex = 11 "DOUBLE_COMPLEX",
        LongDouble = 12 "LONG_DOUBLE", LongDoubleComplex = 13 "LONG_DOUBLE_COMPLEX",
        Int128 = 14 "INT128", Uint128 = 15 "UINT128",
    }
}

impl Datatype {
    /// Bytes per element. A `long double` takes 16, as on 64-bit Linux.
    pub fn size(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float => 4,
            Self::Int64 | Self::Uint64 | Self::Double | Self::FloatComplex => 8,
            Self::DoubleComplex | Self::LongDouble | Self::Int128 | Self::Uint128 => 16,
            Self::LongDoubleComplex => 32,
        }
    }
}

named_enum! {
    /// What an atomic does to each element. See `fi_atomic(3)`.
    AtomicOp, "atomic operation", "FI_" {
        Min = 0 "MIN", Max = 1 "MAX", Sum = 2 "SUM", Prod = 3 "PROD",
        Lor = 4 "LOR", Land = 5 "LAND", Bor = 6 "BOR", Band = 7 "BAND",
        Lxor = 8 "LXOR", Bxor = 9 "BXOR", Read = 10 "ATOMIC_READ", Write = 11 "ATOMIC_WRITE",
        Cswap = 12 "CSWAP", CswapNe = 13 "CSWAP_NE", CswapLe = 14 "CSWAP_LE",
        CswapLt = 15 "CSWAP_LT", CswapGe = 16 "CSWAP_GE", CswapGt = 17 "CSWAP_GT",
        Mswap = 18 "MSWAP",
    }
}

impl AtomicOp {
    /// Whether it needs a value to compare with, and so `fi_compare_atomic`.
    #[doc(hidden)]
    pub fn compares(self) -> bool {
        self >= Self::Cswap
    }
}
