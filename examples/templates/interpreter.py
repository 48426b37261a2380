#!/usr/bin/env python3
"""Builds the two templates that E2B's SDKs use by default, which suit vmfork's own SDKs too.

Usage: interpreter.py [IMAGE]

`base` has the usual tools, and `code-interpreter-v1` also a warm ipykernel with NumPy, pandas and
Matplotlib. IMAGE is a Debian or an Ubuntu.
"""

import sys

from vmfork_sandbox import Client, python_session

BASE = """
FROM {image}
RUN apt-get update && apt-get install -y --no-install-recommends \\
    ca-certificates curl git sudo python3 python3-pip python-is-python3
RUN useradd -m -s /bin/bash user && echo 'user ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/user
ENV PIP_BREAK_SYSTEM_PACKAGES=1
{more}
USER user
WORKDIR /home/user
"""
KERNEL = "RUN pip install --no-cache-dir ipykernel numpy pandas matplotlib"
PREAMBLE = "import numpy, pandas, matplotlib.pyplot"

image = sys.argv[1] if len(sys.argv) > 1 else "debian:13"
with Client() as client:
    client.create_template("base", dockerfile=BASE.format(image=image, more=""))
    client.create_template(
        "code-interpreter-v1",
        dockerfile=BASE.format(image=image, more=KERNEL),
        sessions=[python_session(PREAMBLE)],
        memory="1G",
        pool=2,
    )
