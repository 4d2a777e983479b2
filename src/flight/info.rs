//! What the server says about itself: its SQL dialect and its types.

use std::collections::BTreeMap;

use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{Nullable, Searchable, SqlInfo, XdbcDataType};

pub(crate) struct ServerInfo {
    pub(crate) sql: SqlInfoData,
    pub(crate) types: XdbcTypeInfoData,
}

impl ServerInfo {
    pub(crate) fn new(read_only: bool, max_statement_size: usize) -> Result<Self, FlightError> {
        Ok(Self { sql: sql_info(read_only, max_statement_size)?, types: type_info()? })
    }
}

/// JDBC's `DatabaseMetaData` throws if an entry is missing, so all that it reads are listed.
fn sql_info(read_only: bool, max_statement_size: usize) -> Result<SqlInfoData, FlightError> {
    use SqlInfo::*;

    let mut info = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, "datafusion-fluss"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, "$"),
        (SqlSchemaTerm, "database"),
        (SqlProcedureTerm, "procedure"),
        (SqlCatalogTerm, "catalog"),
    ] {
        info.append(name, text);
    }
    info.append(FlightSqlServerReadOnly, read_only);
    for name in [FlightSqlServerBulkIngestion, SqlDdlSchema, SqlDdlTable, SqlBatchUpdatesSupported]
    {
        info.append(name, !read_only);
    }
    for name in [
        FlightSqlServerSql,
        FlightSqlServerCancel,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsLikeEscapeClause,
        SqlSupportsNonNullableColumns,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
    ] {
        info.append(name, true);
    }
    for name in [
        FlightSqlServerSubstrait,
        FlightSqlServerIngestTransactionsSupported,
        SqlDdlCatalog,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlTransactionsSupported,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ] {
        info.append(name, false);
    }
    // The numbers come from FlightSql.proto's enumerations. Binary literals are sets of values.
    for (name, value) in [
        (FlightSqlServerTransaction, 0_i32),
        (SqlIdentifierCase, 3),       // Folded to lower case.
        (SqlQuotedIdentifierCase, 0), // The enumeration has no value for "case-sensitive".
        (SqlNullOrdering, 0),         // Nulls sort high.
        (SqlSupportedGroupBy, 0b11),
        (SqlSupportedGrammar, 0b11),
        (SqlAnsi92SupportedLevel, 0b1),
        (SqlOuterJoinsSupportLevel, 0b110),
        (SqlSchemasSupportedActions, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedSubqueries, 0b1111),
        (SqlSupportedUnions, 0b11),
        (SqlSupportedTransactionsIsolationLevels, 0b1),
        (SqlSupportedResultSetTypes, 0b10),
    ] {
        info.append(name, value);
    }
    // No isolation. JDBC reads this one as 64 bits, though the protocol says 32.
    info.append(SqlDefaultTransactionIsolation, 0_i64);
    // The types that JDBC's escape `{fn CONVERT(..)}` takes.
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    // Zero stands for no limit.
    for name in SqlMaxBinaryLiteralLength as u32..=SqlMaxUsernameLength as u32 {
        if name != SqlMaxRowSizeIncludesBlobs as u32 {
            info.append(name, 0_i64);
        }
    }
    info.append(SqlMaxStatementLength, i64::try_from(max_statement_size).unwrap_or(0));
    for (name, words) in [
        (SqlKeywords, "ENFORCED EXPLAIN ILIKE LIMIT OFFSET PARTITIONED QUALIFY SHOW USE"),
        (SqlNumericFunctions, "ABS CEIL COS EXP FLOOR LN LOG10 PI POWER ROUND SIN SQRT TAN"),
        (SqlStringFunctions, "ASCII CONCAT LEFT LENGTH LOWER LTRIM REPLACE RIGHT RTRIM UPPER"),
        (SqlSystemFunctions, "COALESCE IFNULL NULLIF VERSION"),
        (SqlDatetimeFunctions, "CURRENT_DATE CURRENT_TIME DATE_BIN DATE_PART DATE_TRUNC NOW"),
    ] {
        info.append(name, words.split(' ').map(str::to_owned).collect::<Vec<String>>());
    }
    info.build()
}

fn type_info() -> Result<XdbcTypeInfoData, FlightError> {
    use XdbcDataType::*;

    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, column_size, prefix) in [
        ("BOOLEAN", XdbcBit, Some(1), None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INT", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("FLOAT", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("CHAR", XdbcChar, None, Some("'")),
        ("STRING", XdbcVarchar, None, Some("'")),
        ("BINARY", XdbcBinary, None, Some("X'")),
        ("BYTES", XdbcVarbinary, None, Some("X'")),
        ("DATE", XdbcDate, Some(10), Some("DATE '")),
        ("TIME", XdbcTime, Some(18), Some("TIME '")),
        ("TIMESTAMP", XdbcTimestamp, Some(29), Some("TIMESTAMP '")),
        ("TIMESTAMP_LTZ", XdbcTimestamp, Some(29), Some("TIMESTAMP '")),
    ] {
        let is_number = prefix.is_none() && data_type != XdbcBit;
        let is_text = matches!(data_type, XdbcChar | XdbcVarchar);
        let parameters: &[&str] = match data_type {
            XdbcDecimal => &["precision", "scale"],
            XdbcChar | XdbcBinary => &["length"],
            XdbcTime | XdbcTimestamp => &["precision"],
            _ => &[],
        };
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: (!parameters.is_empty())
                .then(|| parameters.iter().copied().map(str::to_owned).collect()),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: is_text,
            searchable: if is_text { Searchable::Full } else { Searchable::Basic },
            unsigned_attribute: is_number.then_some(false),
            minimum_scale: (data_type == XdbcDecimal).then_some(0),
            maximum_scale: (data_type == XdbcDecimal).then_some(38),
            sql_data_type: data_type,
            num_prec_radix: is_number.then_some(10),
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
