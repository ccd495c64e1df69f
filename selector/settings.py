"""Where Kafka and Redis are and how to read them. Each field is a flag and an ADPICK_* variable."""

from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

_TOPIC = r"^[A-Za-z0-9._-]{1,200}$"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ADPICK_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    kafka: str = Field("127.0.0.1:9092", description="Kafka bootstrap servers, comma-separated.")
    kafka_security: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        "PLAINTEXT", description="Kafka security protocol."
    )
    kafka_sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"
    ] = Field("PLAIN", description="SASL mechanism.")
    kafka_username: str | None = Field(None, description="SASL user, or OAuth client id.")
    kafka_password: SecretStr | None = Field(None, description="SASL password, or client secret.")
    kafka_oauth_url: str | None = Field(
        None, pattern=r"^https?://", description="Token endpoint for OAUTHBEARER."
    )
    kafka_oauth_scope: str | None = Field(None, description="Scope to ask the token endpoint for.")
    kafka_oauth_extensions: str | None = Field(
        None,
        pattern=r"^[A-Za-z]+=[^,]+(,[A-Za-z]+=[^,]+)*$",
        description="SASL extensions, such as logicalCluster=lkc-1,identityPoolId=pool-1.",
    )
    kafka_aws_region: str | None = Field(
        None, description="Region for AWS_MSK_IAM, if the brokers' names do not hold it."
    )
    kafka_ca_file: Path | None = Field(None, description="CA that signed the brokers (PEM).")
    kafka_cert_file: Path | None = Field(None, description="Client certificate (PEM).")
    kafka_key_file: Path | None = Field(None, description="Key of the client certificate (PEM).")

    redis: SecretStr = Field(
        SecretStr("redis://127.0.0.1:6379"),
        description="Redis URL: redis://, rediss:// for TLS, or redis+sentinel://.",
    )
    redis_cluster: bool = Field(False, description="The Redis URL is a node of a Redis Cluster.")

    prefix: str = Field("adpick", pattern=_TOPIC, description="Prefix of topics, groups and keys.")
    shards: int = Field(
        4, ge=1, le=1024, description="Shards of a new installation; fixed from then on."
    )

    impressions_topic: str | None = Field(
        None, pattern=_TOPIC, description="Topic of impressions, if not PREFIX.impressions."
    )
    clicks_topic: str | None = Field(
        None, pattern=_TOPIC, description="Topic of clicks, if not PREFIX.clicks."
    )
    outcomes_topic: str | None = Field(
        None, pattern=_TOPIC, description="Topic of outcomes, if not PREFIX.outcomes."
    )
    impressions_map: str | None = Field(
        None, description="Where an impression's fields are, such as decision_id=req.id,arm=model."
    )
    clicks_map: str | None = Field(None, description="Where a click's fields are.")
    outcomes_map: str | None = Field(None, description="Where an outcome's fields are.")
    impressions_filter: str | None = Field(
        None, description="Which records are impressions, such as type=view. Others are ignored."
    )
    clicks_filter: str | None = Field(None, description="Which records are clicks.")
    outcomes_filter: str | None = Field(None, description="Which records are outcomes.")
    schema_registry: SecretStr | None = Field(
        None, description="URL of a Confluent-compatible Schema Registry, to read framed records."
    )
    start_from: Literal["earliest", "latest"] | AwareDatetime = Field(
        "earliest", description="Where to begin on first start: earliest, latest or a time."
    )
    grace_s: float = Field(
        600, ge=0, le=7 * 86_400, description="How late an event may be published, in seconds."
    )

    url: str = Field("http://127.0.0.1:8000", description="The adpick server.")
    admin_token: SecretStr | None = Field(
        None, description="Token for changes. A server accepts several, comma-separated."
    )
    client_token: SecretStr | None = Field(
        None, description="Token for select and events. A server accepts several, comma-separated."
    )
    tokens_file: Path | None = Field(None, description="Named tokens, with roles and scopes.")

    def named_topics(self) -> set[str]:
        """The input topics that belong to somebody else. We never create them."""
        named = self.impressions_topic, self.clicks_topic, self.outcomes_topic
        defaults = {f"{self.prefix}.{kind}" for kind in ("impressions", "clicks", "outcomes")}
        return set(filter(None, named)) - defaults

    def environ(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        return {
            f"ADPICK_{name.upper()}": (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for name, value in self
            if value is not None
        }
