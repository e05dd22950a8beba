FROM python:3.13-slim

# The same pinned versions as scripts/setup installs.
COPY requirements/run.txt /src/requirements/run.txt
RUN pip install --no-cache-dir --require-hashes -r /src/requirements/run.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps --no-build-isolation /src

# A new volume takes its owner from the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home hubspoke && install -d -o hubspoke -g hubspoke -m 700 /var/lib/hubspoke
USER 10001:10001
ENV HUBSPOKE_HOME=/var/lib/hubspoke
WORKDIR /team
ENTRYPOINT ["hubspoke"]
