"""Assumes an AWS role, so that a driver or an executor can renew its own temporary credentials."""

import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from airflow_provider_ariadne.core.errors import StorageError

if TYPE_CHECKING:
    from obstore.store import S3Credential

# obstore refreshes credentials five minutes before they expire.
_MARGIN = timedelta(minutes=6)


@dataclass
class Role:
    """A picklable credential provider that calls STS AssumeRole with long-lived keys."""

    arn: str
    session_name: str
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    region: str
    sts_endpoint: str
    proxy_url: str | None = field(default=None, repr=False)
    external_id: str | None = None
    policy: str | None = None
    seconds: int = 3600
    # The cached credentials. They are pickled too, so a process needs botocore only once they expire.
    issued: "S3Credential | None" = field(default=None, repr=False)

    def __call__(self) -> "S3Credential":
        if not self.issued or (self.issued["expires_at"] or datetime.now(UTC)) <= datetime.now(UTC) + _MARGIN:
            self.issued = self._assume()
        return self.issued

    def _assume(self) -> "S3Credential":
        try:
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import get_session
        except ModuleNotFoundError:
            raise StorageError(
                f"Assuming the role {self.arn} needs botocore. Run `{sys.executable} -m pip install botocore`."
            ) from None
        proxies = {"http": self.proxy_url, "https": self.proxy_url} if self.proxy_url else None
        optional = {"ExternalId": self.external_id, "Policy": self.policy}
        try:
            sts = get_session().create_client(
                "sts",
                self.region,
                endpoint_url=self.sts_endpoint,
                aws_access_key_id=self.access_key_id,
                aws_secret_access_key=self.secret_access_key,
                config=Config(proxies=proxies),
            )
            issued = sts.assume_role(
                RoleArn=self.arn,
                RoleSessionName=self.session_name,
                DurationSeconds=self.seconds,
                **{name: value for name, value in optional.items() if value},
            )["Credentials"]
        except (BotoCoreError, ClientError) as error:
            raise StorageError(f"Can't assume the role {self.arn}: {error}") from None
        return {
            "access_key_id": issued["AccessKeyId"],
            "secret_access_key": issued["SecretAccessKey"],
            "token": issued["SessionToken"],
            "expires_at": issued["Expiration"].astimezone(UTC),
        }
