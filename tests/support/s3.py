import uuid

KEY = "testing"


class Bucket:
    """A new bucket on a moto server. `settings` leads a crawl to it."""

    def __init__(self, endpoint):
        import boto3

        self.endpoint = endpoint
        self.name = f"test-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}"
        self.settings = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION_NAME": "us-east-1",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=KEY,
            region_name="us-east-1",
        )
        self.client.create_bucket(Bucket=self.name)

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def versions(self):
        """All that can be read by its version id, as (name, id)."""
        pages = self.client.get_paginator("list_object_versions").paginate(Bucket=self.name)
        return {(entry["Key"], entry["VersionId"]) for page in pages for entry in page.get("Versions", [])}

    def set_versioning(self, status):
        self.client.put_bucket_versioning(Bucket=self.name, VersioningConfiguration={"Status": status})


def refuse(cold, operation, when=lambda params: True, status=403, code="AccessDenied"):
    """Answers a cold store as S3 does a role without that right. Gives a function that ends this."""
    from botocore.awsrequest import AWSResponse

    def note(params, context, **_):
        context["refused"] = when(params)

    def answer(context, **_):
        parsed = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
        return (AWSResponse("", status, {}, None), parsed) if context["refused"] else None

    cold.prepare()
    events = cold._client.meta.events
    events.register(f"provide-client-params.s3.{operation}", note)
    events.register(f"before-call.s3.{operation}", answer)
    return lambda: events.unregister(f"before-call.s3.{operation}", answer)
