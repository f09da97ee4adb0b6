<!-- Groups the books by author, and sorts each group. -->
<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:key name="by-author" match="book" use="@author"/>
  <xsl:template match="/shelf">
    <catalogue>
      <xsl:for-each select="book[count(. | key('by-author', @author)[1]) = 1]">
        <xsl:sort select="@author"/>
        <author name="{@author}" total="{sum(key('by-author', @author)/price)}">
          <xsl:apply-templates select="key('by-author', @author)"><xsl:sort select="title"/></xsl:apply-templates>
        </author>
      </xsl:for-each>
    </catalogue>
  </xsl:template>
  <xsl:template match="book">
    <entry place="{position()}" price="{format-number(price * 1.2, '#,##0.00')}">
      <xsl:if test="@year &lt; 1950"><xsl:attribute name="old">yes</xsl:attribute></xsl:if>
      <xsl:value-of select="translate(normalize-space(title), 'aeiou', 'AEIOU')"/>
      <xsl:apply-templates select="p"/>
    </entry>
  </xsl:template>
  <xsl:template match="p | em"><xsl:copy><xsl:apply-templates/></xsl:copy></xsl:template>
</xsl:stylesheet>
