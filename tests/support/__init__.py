import os

# Tests stay on loopback: boto3 would ask a metadata service, and Scrapy's first cookie fetch a suffix list.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""
os.environ["no_proxy"] = "127.0.0.1,localhost"
