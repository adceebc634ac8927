# From the repository's root: docker build -f deploy/Dockerfile -t streamnb .
FROM python:3.12-slim

# Kernels are compiled for this processor. "generic" runs anywhere; a name such as "haswell" is faster on long texts.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/var/cache/streamnb

COPY pyproject.toml README.md /source/
COPY streamnb /source/streamnb
# Image layers keep whole seconds only, and some Numba releases distrust a cache whose sources' times have changed.
RUN pip install --no-cache-dir "/source[avro,confluent,lemmatize,protobuf]" \
    && find /usr/local/lib -path '*/streamnb/*' -name '*.py' -exec touch -d @0 {} + \
    && python -m compileall -q /usr/local/lib/python3.12/site-packages/streamnb \
    && useradd --uid 10001 --no-create-home streamnb \
    && install -d -o streamnb /var/cache/streamnb /var/lib/streamnb

USER 10001
WORKDIR /var/lib/streamnb
RUN python -m streamnb.onboarding.precompile

EXPOSE 9464
ENTRYPOINT ["streamnb"]
CMD ["--help"]
