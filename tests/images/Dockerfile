# Each RUN is a layer that undoes or changes part of those below it.
FROM scratch AS base
ADD base.tar /
COPY list-tree /usr/local/bin/
RUN useradd --create-home app && cp /bin/cat /opt/reader && ln /opt/reader /opt/also \
	&& setcap cap_dac_read_search+ep /opt/reader
RUN rm -r /usr/share/lintian /usr/bin/perl5* /usr/share/common-licenses \
	&& mkdir /usr/share/lintian && touch /usr/share/lintian/new \
	&& ln -s /opt /usr/share/common-licenses
RUN rm /usr/bin/awk && mkdir /usr/bin/awk && chown -R app:games /usr/share/dpkg
USER app
CMD ["/opt/reader", "/etc/shadow"]

FROM scratch AS stack
ADD stack.tar /
RUN echo 'host all all 0.0.0.0/0 trust' >>/etc/postgresql/15/main/pg_hba.conf
ENV PATH=/usr/lib/postgresql/15/bin:/usr/bin
